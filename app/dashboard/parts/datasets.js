// Datasets as other views refer to them.

import { get } from "../lib/api.js";
import { datasetName } from "../lib/describe.js";
import { count, shortId } from "../lib/format.js";

const MOST_CHOICES = 200;

/** The newest datasets as a select's [id, label, name]. `wanted` ids are there even if older. */
export async function datasetChoices(signal, ...wanted) {
  const { items } = await get(["datasets"], { query: { limit: MOST_CHOICES }, signal });
  const choices = items.map((one) => [
    one.id,
    `${datasetName(one)} (${count(one.rows, "row")})`,
    datasetName(one),
  ]);
  const others = new Set(wanted.filter((id) => id && !items.some((one) => one.id === id)));
  return [...choices, ...Array.from(others, (id) => [id, shortId(id)])];
}
