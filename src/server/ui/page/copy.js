// A button that copies text.

import { element } from "./dom.js";

const LABEL = "Copy";
const CONFIRMATION_MS = 1500;

// `getText` is given the button.
export function copyButton(getText) {
  const button = element("button", [LABEL], { class: "quiet" });
  button.onclick = () => {
    button.textContent = copy(getText(button)) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = LABEL), CONFIRMATION_MS);
  };
  return button;
}

// Browsers withhold `navigator.clipboard` from a page that another machine serves over plain HTTP.
function copy(text) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}
