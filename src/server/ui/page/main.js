// Starts the page.

import { watchActivity } from "./activity.js";
import { listModels } from "./api.js";
import { offerAttaching, startAttaching } from "./attachments.js";
import { clearChat, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { offerModels, showPanel } from "./settings.js";

const NO_MODELS = "The server has no models yet. Download one there with “turing pull MODEL”.";

async function loadModels() {
  let notice = "";
  try {
    const models = await listModels();
    offerModels(models);
    offerAttaching();
    byId("send").disabled = models.length === 0;
    if (models.length === 0) notice = NO_MODELS;
  } catch (error) {
    notice = error.message;
  }
  byId("notice").hidden = !notice;
  byId("notice-text").textContent = notice;
}

byId("reconnect").onclick = loadModels;
byId("show-panel").onclick = ({ target }) => showPanel(target.ariaExpanded !== "true");
byId("new-chat").onclick = () => {
  showPanel(false);
  clearChat();
  loadModels();
};
startChat();
startAttaching();
watchActivity();
loadModels();
