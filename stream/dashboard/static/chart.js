// Risk over time, against the admission window and the alert threshold.

import { svg } from "./dom.js";
import { dateAndTime, percent } from "./words.js";

const HOUR = 3_600_000;
const [LEFT, RIGHT, TOP, BOTTOM] = [42, 450, 16, 166];

export function riskChart(page) {
  const admitted = Date.parse(page.case.admitted_at);
  const windowHours = (Date.parse(page.window_ends_at) - admitted) / HOUR;
  const points = page.scores.map((score) => ({ score, hours: (Date.parse(score.as_of) - admitted) / HOUR }));
  const [first, last] = [Math.min(0, ...points.map((p) => p.hours)), Math.max(windowHours, ...points.map((p) => p.hours))];
  const x = (hours) => LEFT + 10 + ((hours - first) / (last - first)) * (RIGHT - LEFT - 24);
  const y = (share) => BOTTOM - share * (BOTTOM - TOP);
  const label = (across, up, text, anchor = "middle") => svg("text", { x: across, y: up, "text-anchor": anchor }, text);
  const rule = (share, kind) => svg("path", { class: kind, d: `M${LEFT} ${y(share)}H${RIGHT}` });
  const steps = points.map((p, index) => (index ? `H${x(p.hours)}V${y(p.score.risk)}` : `M${x(p.hours)} ${y(p.score.risk)}`));
  const latest = points.at(-1);
  return svg(
    "svg",
    {
      class: "chart",
      viewBox: "0 0 460 206",
      role: "img",
      "aria-label": `Risk over time: ${points.map((p) => percent(p.score.risk)).join(", ")}`,
    },
    [0, 0.5, 1].map((share) => [rule(share, "grid"), label(LEFT - 6, y(share) + 4, `${share * 100}%`, "end")]),
    [0, 0.25, 0.5, 0.75, 1].map((part) => label(x(part * windowHours), BOTTOM + 17, `${part * windowHours}`)),
    label((LEFT + RIGHT) / 2, BOTTOM + 35, "hours since admission"),
    page.threshold !== null && [
      rule(page.threshold, "threshold"),
      label(RIGHT, y(page.threshold) + (page.threshold < 0.1 ? -5 : 14), `alert from ${percent(page.threshold)}`, "end"),
    ],
    svg("path", { class: "line", d: steps.join("") }),
    points.map(({ score, hours }) =>
      svg(
        "circle",
        { cx: x(hours), cy: y(score.risk), r: 4 },
        svg("title", {}, `${percent(score.risk)}, from forms up to ${dateAndTime(score.as_of)}`),
      ),
    ),
    svg("g", { class: "value" }, label(x(latest.hours), y(latest.score.risk) - 8, percent(latest.score.risk))),
  );
}
