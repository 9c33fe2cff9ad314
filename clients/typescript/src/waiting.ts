// Timers and signals.

/** A timer that is set for longer fires at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Node warns of a leak at a signal's eleventh listener, and one signal may cover many calls. */
const watchers = new WeakMap<AbortSignal, Set<() => void>>();

/** Calls `act` when the signal is aborted, or at once if it is. Gives what cancels that. */
export function onAbort(signal: AbortSignal | undefined, act: () => void): () => void {
  if (signal?.aborted) {
    act();
  }
  if (signal === undefined || signal.aborted) {
    return () => {};
  }
  const acts = watchers.get(signal) ?? new Set();
  if (!watchers.has(signal)) {
    watchers.set(signal, acts);
    signal.addEventListener("abort", () => {
      for (const each of acts) {
        each();
      }
    });
  }
  acts.add(act);
  return () => acts.delete(act);
}

/** Calls `act` in `ms`. Gives what cancels that. */
export function after(ms: number, act: () => void): () => void {
  const timer = setTimeout(act, Math.min(ms, LONGEST_TIMER_MS));
  return () => clearTimeout(timer);
}

/** Stops waiting when the signal is aborted. The work goes on. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (signal === undefined) {
    return work;
  }
  return new Promise((resolve, reject) => {
    const unwatch = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(unwatch);
  });
}

/** An abort of `signal` makes it reject, and one of `wake` only cuts it short. */
export async function sleep(ms: number, signal?: AbortSignal, wake?: AbortSignal): Promise<void> {
  const watches: (() => void)[] = [];
  const slept = new Promise<void>((resolve) => {
    watches.push(after(ms, resolve), onAbort(wake, resolve));
  });
  try {
    await unlessAborted(slept, signal);
  } finally {
    for (const cancel of watches) {
      cancel();
    }
  }
}

/** Whether the work ends within `ms`, in whichever way. */
export function endsWithin(ms: number, work: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = after(ms, () => resolve(false));
    const ended = (): void => {
      cancel();
      resolve(true);
    };
    work.then(ended, ended);
  });
}
