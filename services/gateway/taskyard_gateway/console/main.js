import { html, render } from "./lib/ui.js";
import { resumeSession } from "./lib/session.js";
import { App } from "./shell/app.js";

resumeSession();
render(html`<${App} />`, document.getElementById("app"));
