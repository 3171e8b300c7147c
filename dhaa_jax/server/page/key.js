// The notice that asks for an API key. It never moves the focus, since a person may be typing.

import { $ } from "./common.js";
import { connection, isKeyValid, resumeAll } from "./server.js";
import { read, write } from "./state.js";

const TYPING_MS = 300;
const MESSAGES = {
  needed: "This server needs an API key. Whoever runs it can give you one.",
  refused: "The server did not accept that API key.",
  unchecked: "The key will be checked when the server answers.",
  accepted: "The server accepted the key.",
};

let typingTimer;

function show(outcome) {
  $("key-form").hidden = false;
  $("key-text").textContent = MESSAGES[outcome];
  $("key-close").hidden = outcome !== "accepted";
}

const showRefusal = () => show(read("key") ? "refused" : "needed");

/** Try the stored key, and say how it fared. A good one is no news unless the notice is open. */
export async function checkKey() {
  const key = read("key");
  const valid = key ? await isKeyValid(key) : false;
  if (key !== read("key")) return;
  if (valid === false) return showRefusal();
  if (!$("key-form").hidden) show(valid ? "accepted" : "unchecked");
  resumeAll();
}

function keyGiven() {
  clearTimeout(typingTimer);
  write("key", $("key").value.trim());
  checkKey();
}

$("key").value = read("key");
$("key").addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(keyGiven, TYPING_MS);
});
$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  keyGiven();
});
$("key-close").addEventListener("click", () => {
  $("key-form").hidden = true;
  $("translation").focus({ preventScroll: true });
});
$("source").addEventListener("input", () => ($("key-form").hidden ||= !$("key-close").hidden));
connection.addEventListener("keyrefused", showRefusal);
