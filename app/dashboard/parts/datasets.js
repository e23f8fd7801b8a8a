// Datasets as other views refer to them.

import { get } from "../lib/api.js";
import { datasetName } from "../lib/describe.js";
import { count, shortId } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { link } from "./page.js";

const MOST_CHOICES = 200;

/** The newest datasets as a select's [id, label, name]. `wanted` ids are there even if older. */
export async function datasetChoices(signal, ...wanted) {
  const { items } = await get(["datasets"], { query: { limit: MOST_CHOICES }, signal });
  const label = (one) => `${datasetName(one)} (${count(one.rows, "row")})`;
  const alike = d3.group(items, label);
  const choices = items.map((one) => [
    one.id,
    alike.get(label(one)).length > 1 ? `${label(one)} ${shortId(one.id)}` : label(one),
    datasetName(one),
  ]);
  const others = new Set(wanted.filter((id) => id && !items.some((one) => one.id === id)));
  return [...choices, ...Array.from(others, (id) => [id, shortId(id)])];
}

/** Says which dataset this one was made from, with a link to it. An upload gives null. */
export function originOf(dataset) {
  const source = dataset.extends ?? dataset.derived_from;
  const words = dataset.extends ? "adds rows to " : "derived from ";
  return source && link(words + shortId(source), href(["datasets", source]));
}
