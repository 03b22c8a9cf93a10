// How figures, times and reasons are put to a clinician.

export const NOT_SCORED = {
  awaiting_model: "Waiting for the model",
  no_admission_form: "No admission form was received",
  no_text: "The first day's forms have no text",
  text_expired: "The text expired before it was read",
  model_failed: "The model failed on this text",
};

export const PROBLEMS = {
  disconnected: "This screen has lost its connection to Wardwatch.",
  loading: "The ward is still being loaded.",
  kafka_down: "Wardwatch has lost its connection to the hospital's feed.",
  redis_down: "Wardwatch cannot reach its database.",
  board_behind: "This board is running behind.",
  intake_behind: "New forms are not being processed in time.",
  scoring_behind: "New forms are not being scored in time.",
  silent: "No usable forms have arrived from the hospital lately.",
};

// Never 0% or 100%: no score is that sure.
export const percent = (share) => (share < 0.01 ? "<1%" : share > 0.99 ? ">99%" : `${Math.round(share * 100)}%`);

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function span(milliseconds) {
  const minutes = Math.max(0, Math.floor(milliseconds / 60_000));
  if (minutes < 60) return `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}

export function ago(time, now) {
  const passed = now - Date.parse(time);
  return passed < -300_000 ? "dated in the future" : passed < 60_000 ? "just now" : `${span(passed)} ago`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const clock = new Intl.DateTimeFormat(undefined, CLOCK);
const calendar = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", ...CLOCK });
export const timeOfDay = (time) => clock.format(new Date(time));
export const dateAndTime = (time) => calendar.format(new Date(time));

export const place = (row) => [row.clinic_id, row.ward && `ward ${row.ward}`].filter(Boolean).join(", ");
