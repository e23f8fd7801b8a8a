// The inputs and the task that the service would choose for a request.

import { get } from "../../lib/api.js";
import { OPTIONS } from "../../lib/options.js";

/** A function of `request()` that answers for the request as it is when the answer comes. */
export function defaultsOf(dataset, signal) {
  const answers = new Map();

  function ask(request) {
    const query = Object.fromEntries(
      OPTIONS.InputsOptions.map(({ path }) => [path, request[path]]),
    );
    query.featurizer = request.featurizer?.kind === "custom" ? undefined : request.featurizer?.kind;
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
