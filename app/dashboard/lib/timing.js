export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A function that runs `work` soon, never twice at once, and with a rest between runs. */
export function throttled(work, restMilliseconds) {
  let isWanted = false;
  let isBusy = false;
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
        await sleep(restMilliseconds);
      }
    } finally {
      isBusy = false;
    }
  };
}

/**
 * Calls `refresh` every second while `isNeeded()`. A failed call is tried again, unless the
 * user would not give a key.
 */
export async function poll(signal, isNeeded, refresh) {
  for (;;) {
    await sleep(1000);
    if (signal.aborted) return;
    const failure = isNeeded() && (await refresh().catch((error) => error));
    if (failure?.needsKey) return;
  }
}
