// One patient's page.

import { riskChart } from "./chart.js";
import { call, ward } from "./connection.js";
import { byId, chip, h } from "./dom.js";
import { acknowledgeButton, risk, status } from "./status.js";
import { NOT_SCORED, ago, count, dateAndTime, percent, place, span } from "./words.js";

const DIAGNOSES = 8;
const opened = new Set(); // the forms whose text is unfolded
let shown = { key: null, content: null };
let asked = 0;

export async function showPatient(key) {
  if (key !== shown.key) clearPatient(key);
  const mine = ++asked;
  const page = await call(`patients/${key}`).catch((error) => error);
  if (mine !== asked) return;
  const content = page instanceof Error ? page.message : JSON.stringify([page, Math.floor(ward.now / 60_000)]);
  if (content === shown.content) return;
  shown.content = content;
  const back = h("a", { class: "back", href: "#" }, "← All patients");
  byId("patient").replaceChildren(back, ...(page instanceof Error ? [h("p", { class: "note" }, content)] : parts(page)));
}

export function clearPatient(key = null) {
  asked++;
  shown = { key, content: null };
  opened.clear();
  byId("patient").replaceChildren();
}

const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), content);
const quiet = (text) => h("p", { class: "quiet" }, text);

function parts(page) {
  const left = [page.row?.alert && passages(page), timeline(page)];
  const right = [page.scores.length > 0 && card("Risk over time", riskChart(page)), diagnoses(page.diagnoses)];
  return [summary(page), h("div", { class: "columns" }, h("div", {}, left), h("div", {}, right))];
}

function summary(page) {
  const { row, case: own } = page;
  const admitted = own.admitted_at && `admitted ${dateAndTime(own.admitted_at)} (${ago(own.admitted_at, ward.now)})`;
  return h(
    "section",
    { class: "card summary" },
    h("div", {}, h("h1", {}, page.patient_id), quiet([place(own), admitted].filter(Boolean).join(" · "))),
    row
      ? h("div", { class: "state" }, risk(row), status(row), acknowledgeButton(row))
      : chip("outline", null, own.stale ? "No recent forms" : "No longer in hospital"),
    h("p", { class: "basis" }, explanation(page)),
  );
}

function explanation({ row, case: own, being_scored, alerts }) {
  const ended = !row?.alert && alerts.at(-1);
  const last = ended ? ` The alert was ${ended.state}: ${ended.reason}.` : "";
  if (row?.state === "ventilated") return `This patient is ventilated, so a score no longer applies.${last}`;
  if (row?.state === "not_scored") return `The risk is unknown, not low.${last}`;
  if (!row) return (own.not_scored_reason ? `Not scored: ${NOT_SCORED[own.not_scored_reason]}.` : "") + last;
  const late = span(Date.parse(own.pneumonia_coded_at) - Date.parse(own.admitted_at));
  return [
    `Risk of death or invasive ventilation, from forms up to ${dateAndTime(row.score.as_of)} `,
    h("b", {}, `(${ago(row.score.as_of, ward.now)})`),
    ".",
    row.coded_late && ` Pneumonia was coded ${late} after admission; the score reads only the first day.`,
    row.score.truncated && " The text was too long to read in full.",
    being_scored && " A newer score is on its way.",
    last,
  ];
}

function passages(page) {
  const quotes = page.forms.flatMap((form) =>
    (Array.isArray(form.text) ? form.text : [])
      .filter((part) => part.drives_risk)
      .map((part) => h("blockquote", {}, h("p", {}, part.text), h("small", {}, `${form.name}, ${dateAndTime(form.time)}`))),
  );
  const expired = page.forms.some((form) => form.text === "expired");
  const none = page.being_scored ? "The text is being read again." : "No single passage stands out.";
  return card(
    "Passages behind the alert",
    quotes,
    expired ? quiet("Some text has expired, and is no longer kept.") : !quotes.length && quiet(none),
  );
}

function timeline(page) {
  const ends = Date.parse(page.window_ends_at);
  const inside = page.forms.filter((form) => form.in_window);
  const from = inside.length ? Date.parse(inside[0].time) : Infinity;
  const stage = (form) => (Date.parse(form.time) < from ? 0 : Date.parse(form.time) <= ends ? 1 : 2);
  const hours = span(ends - Date.parse(page.case.admitted_at));
  const titles = [
    inside.length ? "Earlier" : null,
    inside.length ? `The ${hours} window that the score reads, to ${dateAndTime(ends)}` : null,
    "After the window",
  ];
  const groups = titles.map((title, index) => {
    const forms = page.forms.filter((form) => stage(form) === index);
    return forms.length > 0 && h("div", { class: index === 1 && "window" }, title && h("h3", {}, title), forms.map(entry));
  });
  return card("Forms", page.forms_left_out > 0 && quiet(`${count(page.forms_left_out, "older form")} not listed.`), groups);
}

function entry(form) {
  const marked = Array.isArray(form.text) && form.text.some((part) => part.drives_risk);
  const title = [
    h("time", {}, dateAndTime(form.time)),
    h("span", { class: "name" }, form.name, form.codes.length > 0 && h("small", {}, form.codes.join(" "))),
    form.text === "expired" && chip("outline", "clock", "Text expired"),
    marked && chip("outline", null, "Raised the risk"),
  ];
  if (!Array.isArray(form.text)) return h("div", { class: "form" }, title);
  const remember = ({ target }) => opened[target.open ? "add" : "delete"](form.event_id);
  return h(
    "details",
    { open: opened.has(form.event_id) && "", ontoggle: remember },
    h("summary", { class: "form" }, title),
    h("p", { class: "text" }, form.text.map((part) => (part.drives_risk ? h("mark", {}, part.text) : part.text))),
  );
}

function diagnoses(record) {
  if (!record) return card("Likely diagnoses at the next visit", quiet("There is no prediction for this patient."));
  const line = (own) =>
    h("li", {}, h("span", {}, own.title, " ", own.new && chip("new", null, "New")), h("b", {}, percent(own.probability)));
  return card(
    "Likely diagnoses at the next visit",
    h("ol", { class: "diagnoses" }, record.predictions.slice(0, DIAGNOSES).map(line)),
    quiet(
      `From ${count(record.visits, "coded visit")}${record.visit_complete ? "" : ", the last still in progress"}. ` +
        "New means not yet in this patient's record.",
    ),
  );
}
