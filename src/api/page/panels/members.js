// The members, each with its role, lag and share of the traffic.

/** @import { Member, Overview } from "../scripts/api.js" */
/** @import { History } from "../scripts/history.js" */

import { html } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { badge, foot, Panel, small, table } from "../scripts/widgets.js";

export const panel = new Panel("members");

/**
 * @param {Overview} overview
 * @param {History} history
 */
export function draw({ at, node, members, format: formats }, history) {
  const hasMixedVersions = new Set(members.flatMap(({ version }) => version ?? [])).size > 1;
  const rows = members.map((member) => {
    const { name, address, version, lag, report } = member;
    const { admitted, refused } = history.lately(name);
    return {
      key: name,
      cells: [
        [
          html("strong", {}, name),
          name === node && html("span", { class: "small" }, " this node"),
          small(`peer ${address}`, hasMixedVersions && version && ` · ${version}`),
        ],
        role(member),
        lag === null ? "–" : format.compact(lag),
        report ? format.rate(admitted + refused) : "–",
      ],
    };
  });
  const last = history.handovers.at(-1);
  const lead = last
    ? `${last.to} took the lead from ${last.from}, seen at ${format.clock(last.at)}.`
    : "Lag is in log entries behind the leader.";
  panel.show(Date.parse(at), () => [
    table([["Name", "main"], ["Role"], ["Lag", "number slim"], ["Req/s", "number slim"]], rows),
    foot(html("span", {}, lead), html("span", {}, `The cluster is at format ${formats.active}.`)),
  ]);
}

/** @param {Member} member */
function role({ report }) {
  if (!report) {
    return badge("bad", "No answer");
  }
  if (!report.has_quorum) {
    return badge("warn", "No quorum");
  }
  return badge(
    report.role === "leader" ? "accent" : "",
    report.role.replace(/^./, (first) => first.toUpperCase()),
  );
}
