// A patient's state in words and symbols, the same on the board and on their page.

import { call, ward } from "./connection.js";
import { chip, h, icon, toast } from "./dom.js";
import { NOT_SCORED, ago, percent } from "./words.js";

const DAY = 86_400_000;

export const needsAcknowledging = (row) => row.alert !== null && row.alert.state !== "acknowledged";

export function risk(row) {
  if (row.state === "ventilated") return chip("ventilated", "breath", "Already ventilated");
  if (row.state === "not_scored") return chip("unknown", "unknown", "Not scored");
  const bar = h("i");
  bar.style.width = `${row.score.risk * 100}%`;
  const change = row.score.risk - (row.previous_risk ?? row.score.risk);
  return h(
    "span",
    { class: "risk" },
    h("b", {}, percent(row.score.risk)),
    h("span", { class: "bar", "aria-hidden": "true" }, bar),
    Math.abs(change) >= 0.03 &&
      h("small", { class: "trend" }, icon(change > 0 ? "up" : "down"), `was ${percent(row.previous_risk)}`),
  );
}

export function status(row) {
  const alert = row.alert;
  return [
    alert?.state === "acknowledged" && [
      chip("seen", "tick", "Acknowledged"),
      alert.acknowledged_by && h("small", {}, `by ${alert.acknowledged_by}`),
    ],
    needsAcknowledging(row) && chip("alert", "alert", alert.state === "raised" ? "Alert" : "Alert, risk rising"),
    row.state === "not_scored" && h("span", {}, NOT_SCORED[row.not_scored_reason] ?? row.not_scored_reason),
    row.stale && chip("outline", "clock", `Last form ${ago(row.last_form_at, ward.now)}`),
  ];
}

export function basis(row) {
  if (row.state !== "scored") return null;
  const age = ago(row.score.as_of, ward.now);
  const old = row.coded_late && ward.now - Date.parse(row.score.as_of) > DAY;
  return [
    old ? chip("outline", "clock", age) : age,
    row.coded_late && h("small", {}, "pneumonia coded late"),
    row.score.truncated && h("small", {}, "long text was cut"),
  ];
}

export function acknowledgeButton(row) {
  if (!needsAcknowledging(row)) return null;
  const press = async ({ currentTarget: button }) => {
    button.disabled = true;
    try {
      await call(`patients/${row.key}/alerts/${row.alert.alert_id}/acknowledge`, { revision: row.alert.revision });
      toast(`Acknowledged the alert for ${row.patient_id}.`);
    } catch (error) {
      toast(`The acknowledgement for ${row.patient_id} was not confirmed. ${error.message}`);
      button.disabled = false;
    }
  };
  return h("button", { onclick: press, "aria-label": `Acknowledge ${row.patient_id}` }, "Acknowledge");
}
