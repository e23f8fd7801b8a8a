// One run, live: its progress, its costs, and its way down the cost surface.

import { costCard } from "../charts/costs.js";
import { searchCard } from "../charts/search.js";
import { fetchSurface, surfaceCard } from "../charts/surface.js";
import { get, nullIfGone, request } from "../lib/api.js";
import {
  datasetName,
  hasEnded,
  runName,
  runTime,
  specSummary,
  trainAgainHref,
} from "../lib/describe.js";
import { fill, h } from "../lib/dom.js";
import { moment, number } from "../lib/format.js";
import { validationCost } from "../lib/likeness.js";
import { href } from "../lib/routes.js";
import { followRun } from "../lib/run-events.js";
import { throttled } from "../lib/timing.js";
import { curlBlock } from "../parts/code.js";
import { deleteButton } from "../parts/confirm.js";
import { modelFigures } from "../parts/figures.js";
import {
  button,
  card,
  columns,
  errorNotice,
  exampleBadge,
  link,
  linkButton,
  notice,
  notices,
  page,
  stats,
} from "../parts/page.js";
import { modelOf, runBadge } from "../parts/run-status.js";

const REDRAW_MS = 150;
const SURFACE_MS = 1000;

export async function runView({ parts: [id], signal }) {
  let state = { run: await get(["runs", id], { signal }), points: [], isConnected: true };
  const { spec, created_at: created } = state.run;
  const dataset = await get(["datasets", spec.dataset], { signal }).catch(nullIfGone);
  const [status, messages, trouble, figures, search] = Array.from({ length: 5 }, slot);
  const title = h("span");
  const actions = h("div", { class: "row" });
  const progress = h("progress", { max: 1, "aria-label": "Progress" });
  const costs = costCard();
  const surface = surfaceCard();
  const report = (error) => fill(trouble, errorNotice(error));
  let drawnPhase = null;
  let model;

  const draw = throttled(async () => {
    const { run, points } = state;
    if (run.model && model === undefined) model = await modelOf(run, signal).catch(() => {});
    fill(status, runBadge(run), exampleBadge(run));
    fill(figures, model && modelFigures(model, run), runStats({ run, points, model }));
    progress.hidden = hasEnded(run);
    progress.value = run.progress;
    costs.show([{ run, points }]);
    costs.element.hidden = hasEnded(run) && points.length < 2;
    // Buttons are rebuilt only when they change, so that they keep the focus and take clicks.
    const phase = [run.status, run.attempt, state.isConnected, points.length === 1].join();
    if (phase === drawnPhase) return;
    drawnPhase = phase;
    fill(title, runName(run));
    fill(actions, runActions(run, model, report));
    fill(messages, runMessages({ ...state, run }, model));
    fill(search, run.candidates?.length > 0 && searchCard(run.candidates));
  }, REDRAW_MS);

  const drawSurface = throttled(async () => {
    const grid = await fetchSurface(state, signal);
    if (grid) surface.show(grid, [state]);
  }, SURFACE_MS);

  draw();
  followRun(state.run, signal, (newer) => {
    state = newer;
    draw();
    if (state.points.length) drawSurface();
  }).catch(report);

  const subtitle = [
    ...specSummary(spec),
    dataset ? link(datasetName(dataset), href(["datasets", dataset.id])) : "a deleted dataset",
    moment(created),
  ];
  return page(
    { title, badge: status, subtitle, actions },
    progress,
    trouble,
    messages,
    figures,
    columns(search, costs.element, surface.element),
    card({ title: "Request", hint: "With every default filled in." }, curlBlock(["runs"], spec)),
  );
}

function slot() {
  return h("div", { class: "contents" });
}

function runStats(history) {
  const { run, points } = history;
  const last = points.at(-1);
  const ofEnded = hasEnded(run) ? run : {};
  const judged = validationCost(history) ?? last?.validation_cost ?? null;
  return stats([
    { label: "Iterations", value: number(ofEnded.iterations ?? last?.iteration) },
    { label: "Cost J", value: number(ofEnded.cost ?? last?.cost, 6) },
    judged !== null && { label: "Validation cost", value: number(judged, 6) },
    { label: "Gradient norm", value: number(last?.gradient_norm, 3) },
    hasEnded(run) && { label: "Took", value: runTime(run) },
  ]);
}

function runActions(run, model, report) {
  const cancel = () => request("POST", ["runs", run.id, "cancel"]).catch(report);
  const ending = hasEnded(run)
    ? deleteButton({
        name: "this run",
        consequence: "Its cost history goes. Its model keeps serving.",
        path: ["runs", run.id],
        next: href(["runs"]),
      })
    : button("Cancel run", cancel, "danger");
  return [
    run.model &&
      model !== null &&
      linkButton("Open the model", href(["models", run.model]), "primary"),
    linkButton("Change and train again", trainAgainHref(run)),
    linkButton("Compare", href(["runs"], { dataset: run.spec.dataset, pick: run.id })),
    ending,
  ];
}

function runMessages({ run, points, isConnected }, model) {
  const say = (detail, tone = "info") => notice({ detail }, tone);
  const isDirect = run.status === "succeeded" && points.length === 1;
  return [
    !isConnected && say("The connection to the service was lost. Trying again…", "warn"),
    run.status === "queued" && say("Waiting for a free trainer."),
    run.attempt > 1 && say(`This is attempt ${run.attempt}: the run was started over.`),
    run.error && notice(run.error, "bad"),
    promotionNotice(run, model),
    notices(run.warnings),
    isDirect && directNotice(run),
  ];
}

/** Whether callers get this run's model, wherever that may come as a surprise. */
function promotionNotice({ promotion, model: ref }, model) {
  if (model === null) return notice({ detail: `Its model, ${ref}, has been deleted.` }, "info");
  if (promotion) {
    const [code, tone] = promotion.promoted ? ["promoted", "good"] : ["not_promoted", "warn"];
    return notice({ code, detail: promotion.reason }, tone);
  }
  const detail = `${ref} is not live: callers who name ${model?.name} get another version.`;
  return model?.live === false && notice({ detail }, "info");
}

function directNotice(run) {
  const text = "It was solved in one step, so there is no cost curve. ";
  const descent = trainAgainHref(run, { solver: { kind: "gradient_descent" } });
  const { penalty, featurizer, absorb, family } = run.spec;
  const isPlain = featurizer.kind !== "auto" && !absorb && family?.kind === "gaussian";
  const canDescend = isPlain && !penalty?.l1_ratio;
  return h(
    "p",
    { class: "notice info" },
    text,
    canDescend && link("Try gradient descent", descent),
  );
}
