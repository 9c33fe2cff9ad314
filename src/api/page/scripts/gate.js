// Asking for the token, which happens only once the node has turned a call away.

/** @import { Status } from "./api.js" */

import { hasToken, setToken } from "./api.js";
import { find, findAs, show } from "./dom.js";

const form = find("#gate");
const field = findAs(HTMLInputElement, "#token");
const forget = find("#forget");

/** @param {() => void} retry Called when there is a token to try. */
export function start(retry) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    field.value = "";
    show(find("#gate-problem"));
    retry();
  });
  forget.addEventListener("click", () => {
    setToken("");
    // Nothing that the token gave stays behind.
    location.reload();
  });
}

/** @param {number} status Of the answer that turned the call away. */
export function ask(status) {
  const problem =
    status === 403
      ? "That is a check token, which lets an application decide requests. This page can look up any account, so it needs a read, billing or admin token."
      : "This node does not know that token. It may have expired, or been revoked.";
  show(find("#gate-problem"), hasToken() && problem);
  setToken("");
  find("#board").hidden = true;
  forget.hidden = true;
  show(find("#who"));
  form.hidden = false;
  field.focus();
}

/** @param {Status["token"]} token */
export function open({ name, role }) {
  const wasAsking = !form.hidden;
  form.hidden = true;
  find("#board").hidden = false;
  forget.hidden = !hasToken();
  show(find("#who"), hasToken() && (name === role ? name : `${name} · ${role}`));
  if (wasAsking) {
    find("nav a").focus();
  }
}
