// What the page has seen of the cluster: each member's traffic, and the changes of leader.
//
// Members report counts for each second, never totals, so no restart can look like a burst. What a
// member has reported is kept, so neither does its absence or restart take away the past.

/** @import { Overview } from "./api.js" */

/**
 * @typedef {object} Rates A second, over some seconds.
 * @property {number} admitted
 * @property {number} refused
 * @property {string[]} missing The members that have not reported all of those seconds.
 */

export class History {
  /** @type {Map<string, Map<number, {admitted: number, refused: number}>>} */
  #counts = new Map();
  /**
   * For each present member, the second before which it has reported everything.
   * @type {Map<string, number>}
   */
  #reportedTo = new Map();
  /** @type {string | undefined} */
  #leader;
  /** @type {{at: number, from: string, to: string}[]} */
  handovers = [];
  /** The second that is under way, and that no one has reported yet. */
  end = 0;

  /** @param {Overview} overview */
  add({ at, leader, members, traffic_from }) {
    const first = Date.parse(traffic_from) / 1000;
    this.end = Math.floor(Date.parse(at) / 1000);
    for (const { name, report } of members) {
      const counts = this.#counts.get(name) ?? new Map();
      this.#counts.set(name, counts);
      report?.admitted.forEach((admitted, offset) => {
        const known = counts.get(first + offset);
        counts.set(first + offset, {
          admitted: Math.max(admitted, known?.admitted ?? 0),
          refused: Math.max(report.refused[offset] ?? 0, known?.refused ?? 0),
        });
      });
    }
    this.#reportedTo = new Map(
      members.map(({ name, report }) => [name, report ? this.end : (this.#reportedTo.get(name) ?? 0)]),
    );
    this.#forgetBefore(first);

    if (leader !== null && this.#leader !== undefined && leader !== this.#leader) {
      const handover = { at: Date.parse(at), from: this.#leader, to: leader };
      this.handovers = [...this.handovers.slice(-19), handover];
    }
    this.#leader = leader ?? this.#leader;
  }

  /** @param {number} first */
  #forgetBefore(first) {
    for (const [name, counts] of this.#counts) {
      for (const second of [...counts.keys()].filter((second) => second < first)) {
        counts.delete(second);
      }
      if (counts.size === 0) {
        this.#counts.delete(name);
      }
    }
  }

  /**
   * @param {number} from The first second.
   * @param {number} to The second after the last.
   * @param {string} [only] A member's name; by default, all.
   * @returns {Rates}
   */
  rates(from, to, only) {
    let [admitted, refused] = [0, 0];
    for (const [name, counts] of this.#counts) {
      for (let second = from; second < to && (only ?? name) === name; second++) {
        admitted += counts.get(second)?.admitted ?? 0;
        refused += counts.get(second)?.refused ?? 0;
      }
    }
    const behind = [...this.#reportedTo].filter(([, reportedTo]) => reportedTo < to);
    return {
      admitted: admitted / (to - from),
      refused: refused / (to - from),
      missing: behind.map(([name]) => name),
    };
  }

  /**
   * Over the last five seconds.
   * @param {string} [only]
   */
  lately(only) {
    return this.rates(this.end - 5, this.end, only);
  }
}
