// Building and updating nodes. A string always becomes a text node.

export const byId = (id) => document.getElementById(id);

export function element(tag, children = [], attributes = {}) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

// Gives `shown` the content of `wanted`, which it uses up. Nodes that have not changed stay, so that a
// growing reply keeps the reader's selection, focus and scrolling.
export function patch(shown, wanted) {
  let old = shown.firstChild;
  for (const node of [...wanted.childNodes]) {
    const next = old?.nextSibling;
    if (!old) shown.append(node);
    else if (old instanceof Text && node instanceof Text) patchText(old, node.data);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (!(old instanceof HTMLButtonElement)) patch(old, node); // a button keeps its own label
    old = next;
  }
  while (old?.nextSibling) old.nextSibling.remove();
  old?.remove();
}

function patchText(node, text) {
  if (!text.startsWith(node.data)) node.data = text;
  else if (text.length > node.length) node.appendData(text.slice(node.length));
}
