// A panel that shows a list of the API, a page at a time.

/** @import { Child } from "./dom.js" */

import { find, html, onPress } from "./dom.js";
import { Poll } from "./poll.js";
import { foot, Panel } from "./widgets.js";

/** A long list takes the node long to walk, so the page rests this many times as long. */
const REST = 20;

/** @template T */
export class List {
  #panel;
  #poll;
  /**
   * Of each page after the first, up to the one on show.
   * @type {string[]}
   */
  #cursors = [];
  #now = 0;

  /**
   * @param {string} id
   * @param {number} everyMs
   * @param {(cursor: string | undefined) => Promise<T>} ask
   * @param {(found: T, now: number) => Child[]} draw
   */
  constructor(id, everyMs, ask, draw) {
    this.#panel = new Panel(id);
    const renew = async () => {
      try {
        const found = await ask(this.#cursors.at(-1));
        return () => this.#panel.show(this.#now, () => draw(found, this.#now));
      } catch (error) {
        return () => this.#panel.fail(error instanceof Error ? error.message : String(error));
      }
    };
    this.#poll = new Poll(everyMs, renew, REST);
    onPress(find(`#${id}`), "data-next", (cursor) => {
      // A double click must not count as two pages.
      if (cursor !== this.#cursors.at(-1)) {
        this.#cursors.push(cursor);
        this.#poll.restart();
      }
    });
    onPress(find(`#${id}`), "data-back", () => {
      this.#cursors.pop();
      this.#poll.restart();
    });
  }

  /** @param {number} time Cluster time. */
  follow(time) {
    this.#now = time;
    this.#poll.turn(true);
  }

  /** @param {string} why */
  pause(why) {
    this.#poll.turn(false);
    this.#panel.fail(why);
  }

  /** Goes back to the first page, of what is now another list. */
  reset() {
    this.#cursors = [];
    this.#poll.restart();
  }

  /**
   * @template Item
   * @param {Item[]} items
   */
  fold(items) {
    return this.#panel.fold(items);
  }

  /**
   * The foot of a page, with the buttons that turn it.
   * @param {string} caption
   * @param {string | null} next The next page's cursor.
   */
  foot(caption, next, [back, on] = ["Previous", "Next"]) {
    const link = { type: "button", class: "link" };
    const buttons = [
      this.#cursors.length > 0 && html("button", { ...link, "data-key": "back", "data-back": "" }, back),
      next !== null && html("button", { ...link, "data-key": "next", "data-next": next }, on),
    ];
    return foot(html("span", {}, caption), html("span", { class: "pages" }, ...buttons));
  }
}
