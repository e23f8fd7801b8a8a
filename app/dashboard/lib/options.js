// The API's options, as `app/api/client_options.py` lists them from its schemas.

import { get } from "./api.js";

export const OPTIONS = await get(["dashboard", "options.json"]);
