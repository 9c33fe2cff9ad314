// Asking again and again, one question at a time, and never from a hidden tab.

export class Poll {
  #everyMs;
  #ask;
  #restFactor;
  #timer = 0;
  #isOn = false;
  #isAsking = false;
  #isWanted = false;
  /** Grows when an answer that is on its way is no longer wanted. */
  #round = 0;

  /**
   * @param {number} everyMs
   * @param {() => Promise<() => void>} ask Gives what to do with the answer, if it is still wanted.
   * @param {number} restFactor It rests at least this many times as long as an answer took, up to a minute.
   */
  constructor(everyMs, ask, restFactor = 0) {
    this.#everyMs = everyMs;
    this.#ask = ask;
    this.#restFactor = restFactor;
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
      const took = performance.now() - started;
      const rest = Math.max(
        this.#everyMs - took,
        this.#everyMs / 2,
        Math.min(took * this.#restFactor, 60_000),
      );
      this.#timer = setTimeout(() => this.#run(), this.#isWanted ? 0 : rest);
    }
  }
}
