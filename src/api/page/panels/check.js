// The form that tries a check. Its fields are those that the chosen operation's limits need.

/** @import { Counts, Decision, Outline } from "../scripts/api.js" */
/** @import { Attributes } from "../scripts/dom.js" */

import * as api from "../scripts/api.js";
import { find, findAs, html, show } from "../scripts/dom.js";
import * as format from "../scripts/format.js";
import { meter, notice, small, table } from "../scripts/widgets.js";
import * as policy from "./policy.js";

const COUNT = { type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, inputmode: "numeric" };

const operations = findAs(HTMLSelectElement, "#operation");
const dryRun = findAs(HTMLInputElement, "#dry-run");
const fields = find("#fields");
const answer = find("#check .body");

/** @type {Outline | undefined} */
let outline;
let isSending = false;

operations.addEventListener("change", drawFields);
dryRun.addEventListener("change", drawButton);
find("#trial").addEventListener("submit", (event) => {
  event.preventDefault();
  void send();
});

/** @param {boolean} isAllowed Any token that opens the page may make a dry run. */
export function allowCharging(isAllowed) {
  find("#trial .tick").hidden = !isAllowed;
  find("#only-dry").hidden = isAllowed;
  dryRun.checked ||= !isAllowed;
  drawButton();
}

function drawButton() {
  show(find("#send"), dryRun.checked ? "Try it" : "Check and charge");
}

/** @param {Outline} current */
export function offer(current) {
  outline = current;
  const chosen = operations.value;
  show(
    operations,
    ...current.operations.map(({ name }) => html("option", { value: name, "data-key": name }, name)),
  );
  operations.value = chosen;
  operations.selectedIndex = Math.max(operations.selectedIndex, 0);
  drawFields();
}

function drawFields() {
  const operation = outline?.operations.find(({ name }) => name === operations.value);
  const limits = operation?.limits.flatMap((name) => policy.limit(name) ?? []) ?? [];
  const binding = limits.filter(({ optional, shadow }) => !optional && !shadow);
  // The account picks the plan, whether or not a limit counts by it.
  const names = new Set(["account", ...limits.flatMap(({ per }) => per)]);
  const keys = [...names].map((name) =>
    field(name, `keys.${name}`, {
      type: outline?.secret_keys.includes(name) ? "password" : "text",
      placeholder: !binding.some(({ per }) => per.includes(name)) && "optional",
      autocomplete: "off",
      autocapitalize: "none",
      spellcheck: "false",
    }),
  );
  const counted = outline?.amounts.filter(({ name }) => limits.some(({ amount }) => amount === name)) ?? [];
  const amounts = counted.map(({ name, default: usual }) =>
    field(name, `amounts.${name}`, {
      ...COUNT,
      placeholder: usual ?? (!binding.some(({ amount }) => amount === name) && "optional"),
    }),
  );
  show(
    fields,
    ...keys,
    ...amounts,
    field("Cost", "cost", { ...COUNT, placeholder: operation?.cost }),
    limits.some(({ kind }) => kind === "size") && field("Size in bytes", "size", COUNT),
  );
}

/**
 * @param {string} label
 * @param {string} path Where its value goes in the request.
 * @param {Attributes} attributes
 */
function field(label, path, attributes) {
  // The type is part of its identity, so that what was typed as a secret is never uncovered.
  const identity = { "data-key": `${path} ${attributes.type}` };
  return html("label", identity, label, html("input", { ...attributes, "data-path": path }));
}

function request() {
  const filled = [...fields.querySelectorAll("input")].filter(({ value }) => value !== "");
  const values = filled.map(({ dataset, value }) => ({ path: dataset.path ?? "", value }));
  /** @param {string} prefix */
  const under = (prefix) =>
    values.flatMap(({ path, value }) =>
      path.startsWith(prefix) ? { path: path.slice(prefix.length), value } : [],
    );
  /** @param {typeof values} given */
  const counts = (given) => Object.fromEntries(given.map(({ path, value }) => [path, Number(value)]));
  const amounts = under("amounts.");
  return {
    operation: operations.value,
    keys: Object.fromEntries(under("keys.").map(({ path, value }) => [path, value])),
    ...counts(values.filter(({ path }) => !path.includes("."))),
    // A node of an earlier version knows no such field.
    amounts: amounts.length > 0 ? counts(amounts) : undefined,
    dry_run: dryRun.checked,
    // The answer is wanted now, even of an operation that queues.
    wait_ms: 0,
  };
}

async function send() {
  // A double click must not charge twice.
  if (isSending) {
    return;
  }
  isSending = true;
  const body = request();
  try {
    const { status, decision } = await api.check(body);
    show(answer, ...drawDecision(status, decision, body.amounts));
  } catch (error) {
    if (!(error instanceof api.Failure)) {
      throw error;
    }
    if (error.code === "banned") {
      const verb = body.dry_run ? "Would be refused" : "Refused";
      show(answer, notice("warn", `${verb} by a ban (${error.status}).`, "No limit was asked."));
      return;
    }
    const isUnknown =
      error.body instanceof Object && "outcome" in error.body && error.body.outcome === "unknown";
    const isInDoubt = error.status === 0 || isUnknown;
    const headline = isInDoubt ? "No answer:" : `Not decided (${error.status}):`;
    const doubt = isInDoubt && !body.dry_run ? ", and may have charged the check" : "";
    show(answer, notice("bad", headline, `${error.message}${doubt}.`));
  } finally {
    isSending = false;
  }
}

/**
 * @param {number} status
 * @param {Decision} decision
 * @param {Counts | undefined} amounts
 */
function verdict(status, { allowed, dry_run, cost, delay_ms, refused_by, retry_after_ms }, amounts) {
  if (!allowed) {
    const retry = retry_after_ms ? `Retry in ${format.roughly(retry_after_ms)}.` : "Waiting will not help.";
    return notice("warn", `${dry_run ? "Would be refused" : "Refused"} by ${refused_by} (${status}).`, retry);
  }
  const delay = delay_ms ? `, after a delay of ${format.roughly(delay_ms)}` : "";
  const brought = amounts ? `, and brought ${format.amounts(amounts)}` : "";
  return dry_run
    ? notice("good", `Would be admitted${delay}.`, "Nothing was spent.")
    : notice("good", `Admitted${delay}.`, `It cost ${format.plural(cost, "unit")}${brought}.`);
}

/**
 * @param {number} status
 * @param {Decision} decision
 * @param {Counts | undefined} amounts
 */
function drawDecision(status, decision, amounts) {
  const rows = decision.limits.map((limit) => ({
    key: limit.name,
    cells: [
      [limit.name, limit.would_refuse && small("in shadow, would refuse")],
      meter(limit),
      limit.remaining === null ? "Unlimited" : format.count(limit.remaining),
    ],
  }));
  const json = html("pre", {}, JSON.stringify(decision, null, 2));
  return [
    verdict(status, decision, amounts),
    rows.length > 0 && table([["Limit", "main"], ["Used"], ["Left", "number"]], rows),
    html("details", {}, html("summary", {}, "The JSON"), json),
  ];
}
