// Pictures and PDFs: those that wait for the next message, and how a sent one looks.

import { byId, element } from "./dom.js";
import { modelReadsImages } from "./settings.js";

// Reading a larger file would stall the tab. The server has a limit of its own.
const MAX_FILE_MB = 100;

let waiting = []; // of { name, isPdf, url }; the data URL is absent while the file is read

export function startAttaching() {
  const picker = byId("picker");
  byId("attach").onclick = () => picker.click();
  picker.onchange = () => {
    add(picker.files);
    picker.value = ""; // or the same file could not be picked again
  };
  byId("model").onchange = offerAttaching;

  document.onpaste = (event) => {
    const { files, types } = event.clipboardData;
    // Office programs copy a picture of the text along with it.
    if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    add(files);
  };

  // A file is taken even where it is refused, since the browser would leave the conversation to show it.
  const onFiles = (isOver, take) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("composer").classList.toggle("target", isOver && modelReadsImages());
    take?.(event.dataTransfer.files);
  };
  document.ondragover = onFiles(true);
  document.ondragleave = onFiles(false);
  document.ondrop = onFiles(false, add);
}

export function offerAttaching() {
  byId("attach").hidden = !modelReadsImages();
  complain();
}

export const hasAttachments = () => waiting.length > 0;

// Says why not.
export function canSend() {
  if (hasAttachments() && !modelReadsImages()) {
    complain("This model does not read images. Choose another, or remove the attachments.");
    return false;
  }
  const unread = waiting.find(({ url }) => !url);
  complain(unread && `${unread.name} is still being read.`);
  return !unread;
}

export function takeAttachments() {
  byId("attached").replaceChildren();
  complain();
  return waiting.splice(0);
}

// Of a message to the server.
export function contentOf(text, attachments) {
  if (attachments.length === 0) return text;
  const parts = attachments.map(({ name, isPdf, url }) =>
    isPdf
      ? { type: "file", file: { filename: name, file_data: url } }
      : { type: "image_url", image_url: { url } },
  );
  return [...parts, { type: "text", text }];
}

// What a browser cannot draw, such as a TIFF, is shown by its name.
export function thumbnail({ name, isPdf, url }) {
  const label = element("span", [name], { dir: "auto" });
  if (isPdf || !url) return element("li", [label], { title: name });
  const picture = element("img", [], { src: url, alt: name });
  picture.onerror = () => picture.replaceWith(label);
  return element("li", [picture], { title: name });
}

function add(files) {
  if (!modelReadsImages()) return complain("This model does not read images.");
  const problems = [];
  for (const file of files) {
    const isPdf = file.type === "application/pdf";
    if (!isPdf && !file.type.startsWith("image/")) problems.push(`${file.name} is not a picture or a PDF.`);
    else if (file.size > MAX_FILE_MB * 1e6) problems.push(`${file.name} is over ${MAX_FILE_MB} MB.`);
    else read(file, { name: file.name, isPdf });
  }
  complain(problems.join(" "));
  byId("message").focus();
}

function read(file, attachment) {
  waiting.push(attachment);
  const item = removable(attachment);
  byId("attached").append(item);
  const reader = new FileReader();
  reader.onload = () => {
    attachment.url = reader.result;
    item.replaceWith(removable(attachment));
  };
  reader.onerror = () => {
    remove(attachment, item);
    complain(`${file.name} cannot be read.`);
  };
  reader.readAsDataURL(file);
}

function removable(attachment) {
  const item = thumbnail(attachment);
  item.ariaBusy = !attachment.url;
  const button = element("button", ["×"], { type: "button", "aria-label": `Remove ${attachment.name}` });
  button.onclick = () => remove(attachment, item);
  item.append(button);
  return item;
}

function remove(attachment, item) {
  waiting = waiting.filter((other) => other !== attachment);
  item.remove();
  complain();
  byId("message").focus();
}

function complain(problem = "") {
  byId("attach-problem").hidden = !problem;
  byId("attach-problem").textContent = problem;
}
