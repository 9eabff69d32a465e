// The model's name and the panel's form.

import { byId } from "./dom.js";

let models = []; // as the server lists them

export function showPanel(isShown) {
  byId("show-panel").ariaExpanded = isShown;
}

export function offerModels(listed) {
  const chosen = byId("model").value;
  models = listed;
  byId("model").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen)));
}

export function modelReadsImages() {
  return models[byId("model").selectedIndex]?.input_modalities?.includes("image") ?? false;
}

// Points at a wrong field, if there is one, and returns null.
export function readSettings() {
  const form = byId("settings");
  if (!form.checkValidity()) {
    showPanel(true);
    form.reportValidity();
    return null;
  }
  const { system, temperature, lane } = Object.fromEntries(new FormData(form));
  const model = byId("model").value;
  return { model, system: system.trim(), lane, temperature: temperature ? Number(temperature) : undefined };
}
