// Signing in, choosing the view, and saying when the feed cannot be trusted.

import { clearBoard, showBoard } from "./board.js";
import { call, subscribe, unsubscribe, ward } from "./connection.js";
import { byId, chip, h, icon, toast } from "./dom.js";
import { clearPatient, showPatient } from "./patient.js";
import { needsAcknowledging } from "./status.js";
import { PROBLEMS, timeOfDay } from "./words.js";

let signedIn = false;
let refresh, warned;

const patientKey = () => /^#patient\/([0-9a-f]{24})$/.exec(location.hash)?.[1];

function showView() {
  const key = signedIn && patientKey();
  byId("sign-in").hidden = signedIn;
  byId("ward").hidden = !signedIn || Boolean(key);
  byId("patient").hidden = !key;
  clearTimeout(refresh);
  if (!key) return clearPatient(), signedIn && showBoard();
  showPatient(key);
  // A prediction changes with no news from the board.
  refresh = setTimeout(showView, 5000);
}

function showFeed() {
  const problems = signedIn ? ward.problems : [];
  const alerts = [...ward.rows.values()].filter(needsAcknowledging).length;
  document.title = `${problems.length ? "Not live · " : alerts ? `(${alerts}) ` : ""}Wardwatch`;
  byId("demo").hidden = !ward.demo;
  if (warned === (warned = `${signedIn} ${problems}`)) return;
  const since = ward.liveAt ? ` Last live at ${timeOfDay(ward.liveAt)}.` : "";
  const headline = problems.includes("disconnected") ? "Disconnected." : "Not live.";
  const causes = problems.map((name) => PROBLEMS[name]).join(" ");
  document.body.classList.toggle("not-live", problems.length > 0);
  byId("warning").hidden = !problems.length;
  byId("warning").replaceChildren(
    icon("alert"),
    h("span", {}, h("b", {}, headline), ` ${causes} Patients and alerts may be missing.${since}`),
  );
  const state = problems.length ? chip("unknown", "alert", "Not live") : chip("live", "tick", "Live");
  byId("feed").replaceChildren(signedIn ? state : "");
}

function changed(keys) {
  showFeed();
  if (!patientKey()) showBoard();
  else if (keys.includes(patientKey())) showView();
}

function signOut(message = "") {
  signedIn = false;
  unsubscribe();
  clearBoard();
  byId("user").textContent = "";
  byId("sign-out").hidden = byId("toast").hidden = true;
  byId("toast").textContent = "";
  byId("sign-in-error").textContent = message;
  showFeed();
  showView();
}

async function signIn(token) {
  try {
    if (token) await call("login", { token });
    const { user, single_sign_on } = await call("user");
    unsubscribe();
    signedIn = true;
    byId("user").textContent = user;
    byId("sign-out").hidden = single_sign_on;
    subscribe(changed, () => signOut("Your session has ended, and alerts are no longer shown."));
    showFeed();
    showView();
  } catch (error) {
    signOut(token || error.status !== 401 ? error.message : "");
    // A screen on the wall must come back by itself.
    if (error.status !== 401) setTimeout(() => signedIn || signIn(token), 5000);
  }
}

// A link's token is in its fragment, which no server or proxy ever sees.
function followAddress() {
  const token = /^#token=(.+)$/.exec(location.hash)?.[1];
  if (token) history.replaceState(null, "", location.pathname);
  if (token || !signedIn) signIn(token);
  else showView(), scrollTo(0, 0);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(event.target.token.value.split("#token=").pop());
  event.target.reset();
});
byId("sign-out").addEventListener("click", () =>
  call("logout", {}).then(
    () => signOut(),
    (error) => (error.status === 401 ? signOut() : toast(`You are still signed in. ${error.message}`)),
  ),
);
addEventListener("hashchange", followAddress);
followAddress();
