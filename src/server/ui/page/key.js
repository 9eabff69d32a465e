// The API key: where it is kept, and the dialog that asks for it.

import { byId } from "./dom.js";

const STORAGE_NAME = "turing-api-key";

export const storedKey = () => sessionStorage.getItem(STORAGE_NAME);

// Resolves to whether a key was given.
export function askForKey() {
  const dialog = byId("key-dialog");
  byId("key-reason").textContent = storedKey()
    ? "The server refused that key. Try another."
    : "This server needs a key. It is kept until you close this tab.";
  byId("key-cancel").onclick = () => dialog.close();
  return new Promise((resolve) => {
    const form = byId("key-form");
    form.reset();
    form.onsubmit = () => {
      sessionStorage.setItem(STORAGE_NAME, byId("key").value.trim());
      resolve(true);
    };
    // The event of the last closing may come after the dialog has opened again.
    dialog.onclose = () => dialog.open || resolve(false);
    dialog.showModal();
  });
}
