import js from "@eslint/js";
import globals from "globals";

// These dashboard files are older than the linter, which skips them. Do not add to the list.
const EXEMPT = [
  "charts/{bars,chart,confusion,costs,effect,fit,residuals,search,surface,thresholds}.js",
  "lib/{api,describe,dom,format,key,likeness,metrics,options,routes,run-events,scales}.js",
  "lib/{theme,timing}.js",
  "main.js",
  "parts/{code,confirm,datasets,form-errors,form,key-prompt,page,reading-options,run-status}.js",
  "parts/{table,upload}.js",
  "views/{compare,dataset,datasets,models,run,runs}.js",
  "views/model/{answer,coefficients,diagnostics,effects,evaluate,export,file,fit,index,options}.js",
  "views/model/{predict,prediction,promotion,threshold,versions}.js",
  "views/train/{column-picker,controls,defaults,field,fields,index,spec}.js",
];

export default [
  { ignores: ["vendor/", ...EXEMPT].map((pattern) => `app/dashboard/${pattern}`) },
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.browser, d3: "readonly", Plot: "readonly" } } },
];
