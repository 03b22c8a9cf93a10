// The API, and the page's copy of the board.

const SILENCE = 7000; // the server speaks every two seconds

export const ward = { rows: new Map(), problems: ["loading"], uncoded: 0, liveAt: null, now: Date.now(), demo: false };

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(path, body) {
  const post = body && { method: "POST", headers: { "X-Wardwatch": "1" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...post, signal: AbortSignal.timeout(15_000) }).catch(() => {
    throw new Refusal(0, "Wardwatch is not answering.");
  });
  if (response.ok) return response.json();
  throw new Refusal(response.status, response.status < 502 ? await response.text() : "Wardwatch is not answering.");
}

let source, timer, cursor;

// `changed` gets the keys of the rows that changed. `signedOut` is called when the login no longer holds.
export function subscribe(changed, signedOut) {
  const again = (delay) => {
    clearTimeout(timer);
    timer = setTimeout(lost, delay);
  };
  const connect = () => {
    source = new EventSource(`api/events${cursor ? `?cursor=${cursor}` : ""}`);
    source.onerror = () => {
      source.close();
      again(500);
    };
    source.onmessage = (event) => {
      again(SILENCE);
      changed(take(JSON.parse(event.data)));
    };
    again(SILENCE);
  };
  const lost = async () => {
    const own = source;
    own.close();
    ward.problems = ["disconnected"];
    changed([]);
    const refusal = await call("user").then(() => null, (error) => error);
    if (own !== source) return;
    if (refusal?.status === 401) signedOut();
    else timer = setTimeout(connect, 1000);
  };
  connect();
}

export function unsubscribe() {
  clearTimeout(timer);
  source?.close();
  source = cursor = null;
  ward.rows.clear();
  Object.assign(ward, { problems: ["loading"], liveAt: null, demo: false });
}

function take(update) {
  const keys = [...(update.whole ? ward.rows.keys() : update.gone)];
  for (const key of keys) ward.rows.delete(key);
  for (const row of update.patients) ward.rows.set(row.key, row);
  cursor = update.cursor;
  Object.assign(ward, { problems: update.problems, uncoded: update.uncoded, now: Date.parse(update.now) });
  if (!update.problems.length) ward.liveAt = update.now;
  const rows = [...ward.rows.values()];
  ward.demo = rows.some((row) => row.score?.demo);
  // The simulated hospital's clock runs ahead of the real one.
  if (ward.demo) ward.now = rows.reduce((now, row) => Math.max(now, Date.parse(row.last_form_at)), ward.now);
  return [...keys, ...update.patients.map((row) => row.key)];
}
