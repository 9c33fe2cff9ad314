// The parts that several panels are made of.

/** @import { Keys, Level } from "./api.js" */
/** @import { Child } from "./dom.js" */

import { find, html, onPress, show, svg } from "./dom.js";
import * as format from "./format.js";

/** @typedef {"good" | "warn" | "bad" | "accent" | ""} Tone */

const WARN_AT = 80;
const ALARM_AT = 95;
/** The rows that a list shows until it is asked for all. */
const FOLDED_ROWS = 8;

/** A section of the page, which knows how old its figures are. */
export class Panel {
  #section;
  #body;
  #asOf;
  /** @type {number | undefined} */
  #at;
  #caption = "";
  #isUnfolded = false;
  /** @type {() => Child[]} */
  #draw = () => [];

  /** @param {string} id */
  constructor(id) {
    this.#section = find(`#${id}`);
    this.#body = find(`#${id} .body`);
    this.#asOf = find(`#${id} .as-of`);
    onPress(this.#section, "data-fold", () => {
      this.#isUnfolded = !this.#isUnfolded;
      this.redraw();
    });
    this.say("Loading…");
  }

  /**
   * Shows fresh figures.
   * @param {number} at The time that they stand for.
   * @param {() => Child[]} draw
   */
  show(at, draw, caption = "") {
    [this.#at, this.#draw, this.#caption] = [at, draw, caption];
    this.mark(false);
    this.redraw();
  }

  /**
   * The figures on show still hold.
   * @param {number} at
   */
  renew(at) {
    this.#at &&= at;
    this.mark(false);
  }

  redraw() {
    show(this.#body, ...this.#draw());
  }

  /**
   * Shows a sentence in place of any figures.
   * @param {string} text
   */
  say(text) {
    [this.#at, this.#draw, this.#caption] = [undefined, () => [empty(text)], ""];
    this.mark(false);
    this.redraw();
  }

  /**
   * The figures could not be renewed. They stay, marked as stale; with none, it says why.
   * @param {string} why
   */
  fail(why) {
    if (this.#at === undefined) {
      this.say(`Not available: ${why}.`);
    } else {
      this.mark(true);
    }
  }

  /** @param {boolean} isStale */
  mark(isStale) {
    const at = isStale ? this.#at : undefined;
    this.#section.classList.toggle("stale", at !== undefined);
    show(this.#asOf, at === undefined ? this.#caption : `Stale: as of ${format.clock(at)}`);
  }

  /**
   * The first few of `items`, or all if the reader has asked, and the button that asks.
   * @template T
   * @param {T[]} items
   * @returns {[T[], Child]}
   */
  fold(items, label = `Show all ${items.length}`) {
    const attributes = { type: "button", class: "link", "data-fold": "" };
    const button = html("button", attributes, this.#isUnfolded ? "Show fewer" : label);
    return [this.#isUnfolded ? items : items.slice(0, FOLDED_ROWS), items.length > FOLDED_ROWS && button];
  }
}

/** @param {string} text */
export function empty(text) {
  return html("p", { class: "empty" }, text);
}

/** @param {Child[]} children */
export function small(...children) {
  return html("div", { class: "small" }, ...children);
}

/** @param {Child[]} children */
export function foot(...children) {
  return html("div", { class: "foot" }, ...children);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return html("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {Tone} tone
 * @param {string} headline
 * @param {string} detail
 */
export function notice(tone, headline, detail) {
  return html("p", { class: `notice ${tone}` }, html("strong", {}, headline), ` ${detail}`);
}

/**
 * @param {[string, string?][]} columns Each one's heading and classes.
 * @param {{key: string, cells: (Child | Child[])[]}[]} rows
 */
export function table(columns, rows) {
  const headings = columns.map(([text, kind]) => html("th", { scope: "col", class: kind }, text));
  const lines = rows.map(({ key, cells }) => {
    const filled = cells.map((cell, index) => html("td", { class: columns[index]?.[1] }, ...[cell].flat()));
    return html("tr", { "data-key": key }, ...filled);
  });
  return html("table", {}, html("thead", {}, html("tr", {}, ...headings)), html("tbody", {}, ...lines));
}

/**
 * What a user chose, which may be long and run in either direction.
 * @param {string} text
 */
export function userText(text) {
  return html("span", { class: "value", title: text }, text);
}

/**
 * When something ends.
 * @param {string | null} time
 * @param {number} now
 */
export function end(time, now) {
  return time === null ? "Never" : [format.until(time, now), small(format.moment(Date.parse(time)))];
}

/** @param {Keys} keys */
export function subject(keys) {
  return userText(format.subject(keys));
}

/**
 * Opens the keys' usage when it is pressed.
 * @param {Keys} keys
 */
export function subjectButton(keys) {
  return html("button", { type: "button", class: "link", "data-usage": JSON.stringify(keys) }, subject(keys));
}

/**
 * @param {number} percent
 * @returns {Tone}
 */
function toneOf(percent) {
  if (percent >= ALARM_AT) {
    return "bad";
  }
  return percent >= WARN_AT ? "warn" : "";
}

/** @param {Level} level */
export function share(level) {
  const percent = format.percent(level);
  return percent !== null && badge(toneOf(percent), percent > 999 ? ">999%" : `${percent}%`);
}

/**
 * A bar, marked at 80% and 95%.
 * @param {Level} level
 */
export function meter(level) {
  const percent = format.percent(level);
  if (percent === null) {
    return null;
  }
  const passed = [ALARM_AT, WARN_AT].find((mark) => percent >= mark);
  const label = `${percent}% used${passed ? `, past the ${passed}% mark` : ""}`;
  const bar = { y: 3, height: 8, rx: 4 };
  const width = level.used > 0 ? Math.max(1, Math.min(percent, 100)) : 0;
  return svg(
    "svg",
    { class: `meter ${toneOf(percent)}`, role: "img", "aria-label": label },
    svg("rect", { ...bar, class: "track", width: "100%" }),
    svg("rect", { ...bar, class: "used", width: `${width}%` }),
    ...[WARN_AT, ALARM_AT].map((mark) =>
      svg("line", { class: "mark", x1: `${mark}%`, x2: `${mark}%`, y2: "100%" }),
    ),
  );
}
