// One model version, in tabs. A tab is a function of { model, query, signal } that gives content.

import { get } from "../../lib/api.js";
import { modelRef, penaltyTrait } from "../../lib/describe.js";
import { h } from "../../lib/dom.js";
import { count, moment } from "../../lib/format.js";
import { href } from "../../lib/routes.js";
import { deleteButton } from "../../parts/confirm.js";
import { badge, link, notices, page } from "../../parts/page.js";
import { diagnosticsTab } from "./diagnostics.js";
import { exportTab } from "./export.js";
import { overviewTab } from "./overview.js";
import { predictTab } from "./predict.js";
import { promoteButton, versionsTab } from "./versions.js";

const TABS = [
  { name: "overview", label: "Overview", content: overviewTab },
  { name: "diagnostics", label: "Diagnostics", content: diagnosticsTab },
  { name: "predict", label: "Predict", content: predictTab },
  { name: "versions", label: "Versions", content: versionsTab },
  { name: "export", label: "Export", content: exportTab },
];

export async function modelView({ parts: [ref, tabName], query, signal }) {
  const model = await get(["models", ref], { signal });
  const current = TABS.find((tab) => tab.name === tabName) ?? TABS[0];
  const tabLink = ({ name, label }) => {
    const place = { href: href(["models", ref, name]), id: `tab-${name}` };
    return h("a", { ...place, "aria-current": name === current.name && "page" }, label);
  };
  const subtitle = [
    `Predicts ${model.target} from ${count(model.inputs.length, "input")}`,
    penaltyTrait(model.penalty),
    model.run ? link("its run", href(["runs", model.run])) : "imported",
    model.dataset && link("its dataset", href(["datasets", model.dataset])),
    moment(model.created_at),
  ];
  return page(
    {
      title: modelRef(model),
      badge: model.live ? badge("live", "good") : badge("not live"),
      subtitle,
      actions: [
        !model.live && promoteButton(model),
        deleteButton(model.live ? wholeModel(model) : oneVersion(model)),
      ],
    },
    h("nav", { class: "tabs", "aria-label": "Model" }, TABS.map(tabLink)),
    current === TABS[0] && notices(model.warnings),
    await current.content({ model, query, signal }),
  );
}

function wholeModel({ name }) {
  return {
    name: `${name} and all of its versions`,
    consequence: "Callers who ask it for predictions will get an error.",
    path: ["models", name],
    next: href(["models"]),
  };
}

function oneVersion(model) {
  return {
    name: modelRef(model),
    consequence: "Callers who name this version will get an error. The live version stays.",
    path: ["models", modelRef(model)],
    next: href(["models", model.name, "versions"]),
  };
}
