// The inputs and the task that the service would choose for a request.

import { get } from "../../lib/api.js";

/** A function of `request()` that answers for the request as it is when the answer comes. */
export function defaultsOf(dataset, signal) {
  const answers = new Map();

  function ask({ target, missing, featurizer, weights, offset, cluster, absorb }) {
    const kind = featurizer?.kind === "custom" ? undefined : featurizer?.kind;
    const query = { target, missing, featurizer: kind, weights, offset, cluster, absorb };
    const name = JSON.stringify(query);
    if (!answers.has(name)) {
      answers.set(name, get(["datasets", dataset, "inputs"], { query, signal }));
      answers.get(name).catch(() => answers.delete(name));
    }
    return answers.get(name);
  }

  return async (request) => {
    for (;;) {
      const call = ask(request());
      const answer = await call;
      if (call === ask(request())) return answer;
    }
  };
}
