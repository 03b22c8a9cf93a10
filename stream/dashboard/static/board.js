// The ward's list. Only the first rows of each section are in the page, so its size does not slow it.

import { ward } from "./connection.js";
import { arrange, byId, h, icon } from "./dom.js";
import { acknowledgeButton, basis, needsAcknowledging, risk, status } from "./status.js";
import { ago, count, place } from "./words.js";

const MORE = 100;
const TILES = [
  ["In hospital", null, () => true],
  ["Alerts to acknowledge", "alert", needsAcknowledging],
  ["Not scored", "unknown", (row) => row.state === "not_scored"],
  ["Already ventilated", "breath", (row) => row.state === "ventilated"],
];
const SECTIONS = [
  section("not_scored", "Not scored", "Their risk is unknown, not low.", 3),
  section("scored", "Ranked by risk", "Of death or invasive ventilation, from the first day's forms.", MORE),
  section("ventilated", "Already ventilated", "A score no longer applies.", 20),
  section("stale", "No recent forms", "They may have left without a discharge form.", 5),
];
const filters = { clinic_id: byId("clinic"), ward: byId("ward-name") };
const tiles = TILES.map(tile);
let chosenTile = 0;
let drawn = new Map(); // by key: the row as last drawn, and its element
let pointedAt = 0;
let drawnAt = 0;
let pending;

function section(name, title, note, limit) {
  const headings = ["Patient", "Risk", "Status", "Admitted", name === "scored" ? "Forms read up to" : "", ""];
  const own = { name, limit, body: h("tbody"), total: h("span", { class: "total" }) };
  own.more = h("button", { class: "plain more", onclick: () => ((own.limit += MORE), draw()) });
  own.element = h(
    "section",
    { class: `card ${name}` },
    h("h2", {}, title, own.total, h("small", {}, note)),
    h("table", {}, h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))), own.body),
    own.more,
  );
  return own;
}

function tile([title, symbol], index) {
  const choose = () => ((chosenTile = index), draw());
  return h("button", { class: "tile", onclick: choose }, h("b"), h("span", {}, symbol && icon(symbol), title));
}

function line(row) {
  const link = h("a", { href: `#patient/${row.key}` }, row.patient_id);
  const cells = [
    [link, h("small", {}, place(row))],
    risk(row),
    status(row),
    row.admitted_at ? ago(row.admitted_at, ward.now) : "unknown",
    basis(row),
    acknowledgeButton(row),
  ];
  return h("tr", { class: needsAcknowledging(row) && "alerting" }, cells.map((cell) => h("td", {}, cell)));
}

// A chosen clinic or ward stays on offer while it is empty, so that the filter never widens by itself.
function offer(select, names) {
  const chosen = select.value || (localStorage.getItem(select.id) ?? "");
  const wanted = ["", ...[...new Set([...names, chosen])].filter(Boolean).sort()];
  if (JSON.stringify(wanted) !== JSON.stringify([...select.options].map((option) => option.value))) {
    select.replaceChildren(...wanted.map((name) => h("option", { value: name }, name || "All")));
    select.value = chosen;
  }
}

const sectionOf = (row) => (row.stale && !row.alert ? "stale" : row.state);
const byRisk = (a, b) => (b.score?.risk ?? 2) - (a.score?.risk ?? 2) || (a.patient_id < b.patient_id ? -1 : 1);

function draw() {
  drawnAt = Date.now();
  const all = [...ward.rows.values()];
  let rows = all;
  for (const [field, select] of Object.entries(filters)) {
    offer(select, rows.map((row) => row[field]));
    rows = rows.filter((row) => !select.value || row[field] === select.value);
  }
  const sought = byId("search").value.trim().toLowerCase();
  rows = rows.filter((row) => row.patient_id.toLowerCase().includes(sought));
  const neverLive = ward.liveAt === null && ward.problems.some((name) => name !== "silent");
  const loading = !all.length && (neverLive || ward.problems.includes("loading"));
  TILES.forEach(([, symbol, test], index) => {
    const number = rows.filter((row) => test(row) && sectionOf(row) !== "stale").length;
    tiles[index].firstChild.textContent = loading ? "–" : number.toLocaleString();
    tiles[index].className = `tile ${number && symbol ? symbol : ""}`;
    tiles[index].setAttribute("aria-pressed", index === chosenTile);
  });
  rows = rows.filter(TILES[chosenTile][2]).sort(byRisk);

  const before = drawn;
  const minute = Math.floor(ward.now / 60_000);
  drawn = new Map();
  for (const own of SECTIONS) {
    const members = rows.filter((row) => sectionOf(row) === own.name);
    const limit = chosenTile ? Math.max(own.limit, MORE) : own.limit;
    // An alert that nobody has seen is never folded away.
    const shown = members.filter((row, index) => index < limit || (needsAcknowledging(row) && index < 5 * MORE));
    for (const row of shown) {
      const old = before.get(row.key);
      const kept = old?.row === row && (old.minute === minute || old.element.contains(document.activeElement));
      drawn.set(row.key, kept ? old : { row, minute, element: line(row) });
    }
    arrange(own.body, shown.map((row) => drawn.get(row.key).element));
    own.total.textContent = members.length.toLocaleString();
    own.element.hidden = !members.length;
    own.more.hidden = shown.length === members.length;
    own.more.textContent = `Show more (${(members.length - shown.length).toLocaleString()} not shown)`;
  }

  const hidden = all.filter(needsAcknowledging).length - rows.filter(needsAcknowledging).length;
  say("elsewhere", hidden > 0 && `${count(hidden, "more alert")} to acknowledge outside this view.`);
  say("nobody", !rows.length && !loading && (all.length ? "No patient matches." : "No pneumonia case is in hospital."));
  say("uncoded", ward.uncoded > 0 && `Not listed: ${count(ward.uncoded, "admitted patient")} with no diagnosis code yet.`);
}

function say(id, text) {
  Object.assign(byId(id), { textContent: text || "", hidden: !text });
}

// Rows hold still for a moment under a moving pointer, or a press could acknowledge the wrong patient.
export function showBoard() {
  clearTimeout(pending);
  if (Date.now() - pointedAt < 1000 && Date.now() - drawnAt < 5000) pending = setTimeout(showBoard, 200);
  else draw();
}

export function clearBoard() {
  clearTimeout(pending);
  byId("search").value = "";
  draw();
}

byId("tiles").append(...tiles);
byId("sections").append(...SECTIONS.map((own) => own.element));
byId("sections").addEventListener("pointermove", () => (pointedAt = Date.now()));
byId("sections").addEventListener("click", () => (pointedAt = 0));
byId("search").addEventListener("input", draw);
for (const select of Object.values(filters)) {
  select.addEventListener("change", () => {
    localStorage.setItem(select.id, select.value);
    draw();
  });
}
