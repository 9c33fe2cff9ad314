// Asking again and again, one question at a time, and never from a hidden tab.

export class Poll {
  #everyMs;
  #ask;
  #timer = 0;
  #isOn = false;
  #isAsking = false;
  #isWanted = false;
  /** Grows when an answer that is on its way is no longer wanted. */
  #round = 0;

  /**
   * @param {number} everyMs
   * @param {() => Promise<() => void>} ask Gives what to do with the answer, if it is still wanted.
   */
  constructor(everyMs, ask) {
    this.#everyMs = everyMs;
    this.#ask = ask;
    document.addEventListener("visibilitychange", () => this.#run());
  }

  /**
   * Starts or stops it, unless that is done already.
   * @param {boolean} isOn
   */
  turn(isOn) {
    if (isOn !== this.#isOn) {
      this.#isOn = isOn;
      this.restart();
    }
  }

  /** Drops any answer that is on its way and, if it is on, asks at once. */
  restart() {
    this.#round += 1;
    this.#isWanted = true;
    void this.#run();
  }

  async #run() {
    if (!this.#isOn || this.#isAsking || document.hidden) {
      return;
    }
    clearTimeout(this.#timer);
    const [round, started] = [this.#round, performance.now()];
    this.#isAsking = true;
    this.#isWanted = false;
    try {
      const use = await this.#ask();
      if (round === this.#round) {
        use();
      }
    } finally {
      this.#isAsking = false;
      const rest = Math.max(this.#everyMs - (performance.now() - started), this.#everyMs / 2);
      this.#timer = setTimeout(() => this.#run(), this.#isWanted ? 0 : rest);
    }
  }
}
