// The model's name and the panel's form.

import { byId } from "./dom.js";

export function showPanel(isShown) {
  byId("show-panel").ariaExpanded = isShown;
}

export function offerModels(names) {
  const chosen = byId("model").value;
  byId("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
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
