// One model version, in tabs. A tab is a function of { model, run, query, keep, signal } that
// gives content. `keep(options)` puts options in the address, which then names the version, so that
// a copy of it shows the same after a promotion.

import { get, nullIfGone } from "../../lib/api.js";
import { modelRef, penaltyTrait } from "../../lib/describe.js";
import { fill, h } from "../../lib/dom.js";
import { count, moment } from "../../lib/format.js";
import { currentRoute, href, lastOptions, remember, REMEMBERED } from "../../lib/routes.js";
import { familyName, fittedTarget } from "../../lib/scales.js";
import { deleteButton } from "../../parts/confirm.js";
import { badge, exampleBadge, link, notices, page } from "../../parts/page.js";
import { diagnosticsTab } from "./diagnostics.js";
import { effectsTab } from "./effects.js";
import { evaluateTab } from "./evaluate.js";
import { exportTab } from "./export.js";
import { fileTab } from "./file.js";
import { fitTab } from "./fit.js";
import { CARRIED } from "./options.js";
import { predictTab } from "./predict.js";
import { heldBackNotice, promoteButton } from "./promotion.js";
import { reportTab } from "./report.js";
import { thresholdTab } from "./threshold.js";
import { deleteVersionButton, versionsTab } from "./versions.js";

const TABS = [
  { name: "effects", label: "Effects", content: effectsTab },
  { name: "fit", label: "Fit", content: fitTab },
  { name: "threshold", label: "Threshold", content: thresholdTab, needsTwoClasses: true },
  { name: "diagnostics", label: "Diagnostics", content: diagnosticsTab },
  { name: "evaluate", label: "Evaluate", content: evaluateTab },
  { name: "report", label: "Report", content: reportTab },
  { name: "predict", label: "Predict", content: predictTab },
  { name: "file", label: "Score a file", content: fileTab },
  { name: "versions", label: "Versions", content: versionsTab },
  { name: "export", label: "Export", content: exportTab },
];

export async function modelView({ parts: [ref, tabName], query, signal }) {
  const model = await get(["models", ref], { signal });
  const run = model.run && (await get(["runs", model.run], { signal }).catch(nullIfGone));
  const tabs = TABS.filter((tab) => !tab.needsTwoClasses || model.classes?.length === 2);
  const current = tabs.find((tab) => tab.name === tabName) ?? tabs[0];
  const nav = h("nav", { class: "tabs", "aria-label": "Model" });

  // The links name the version, so that a promotion does not change the model between two tabs.
  // Each holds what was last chosen in its tab, such as a typed row.
  function showTabs() {
    const present = currentRoute().query;
    const carried = Object.fromEntries(CARRIED.map((name) => [name, present.get(name)]));
    const tabLink = ({ name, label }) => {
      const parts = ["models", modelRef(model), name];
      const place = { href: href(parts, { ...lastOptions(parts), ...carried }), id: `tab-${name}` };
      return h("a", { ...place, "aria-current": name === current.name && "page" }, label);
    };
    fill(nav, tabs.map(tabLink));
  }

  const keep = (options) => remember(options, ["models", modelRef(model), current.name]);

  showTabs();
  addEventListener(REMEMBERED, showTabs, { signal });
  const content = await current.content({ model, run, query, keep, signal });
  return page(
    {
      title: modelRef(model),
      badge: [model.live ? badge("live", "good") : badge("not live"), run && exampleBadge(run)],
      subtitle: subtitle(model, run),
      actions: model.live
        ? deleteButton(wholeModel(model))
        : [promoteButton(model), deleteVersionButton(model, model)],
    },
    nav,
    heldBackNotice(model, run),
    current === tabs[0] && notices(model.warnings),
    content,
  );
}

function subtitle(model, run) {
  const absorbed = model.absorb?.map(({ name }) => name).join(", ");
  return [
    `Predicts ${model.target} from ${count(model.inputs.length, "input")}`,
    model.target_transform && `fitted to ${fittedTarget(model)}`,
    familyName(model),
    model.offset && `offset ${model.offset}`,
    ...Object.entries(model.monotone ?? {}).map(([name, way]) => `${way} in ${name}`),
    absorbed && `absorbs ${absorbed}`,
    penaltyTrait(model.penalty),
    model.run ? run && link("its run", href(["runs", run.id])) : "imported",
    model.dataset && link("its dataset", href(["datasets", model.dataset])),
    moment(model.created_at),
  ];
}

function wholeModel({ name }) {
  return {
    name: `${name} and all of its versions`,
    consequence: "Callers who ask it for predictions will get an error.",
    path: ["models", name],
    next: href(["models"]),
  };
}
