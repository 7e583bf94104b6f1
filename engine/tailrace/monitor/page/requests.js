// The table of requests. A row opens to show its attempts and losses.

const MAX_KEPT = 500;
const MAX_SHOWN = 100;

class Requests {
  #entries = []; // the newest comes first
  #frozen = null; // what there was when the table was paused

  constructor() {
    byId("filter").oninput = () => this.draw();
    byId("pause").onclick = () => this.#pause(!this.#frozen);
  }

  clear() {
    this.#entries = [];
  }

  add(request) {
    const words = [request.status_code, request.id, request.client, request.client_key, request.requested_model,
      request.error_type, request.error_code, ...request.losses, ...[request, ...request.attempts].map(routeOf)];
    this.#entries.unshift({ request, words: words.join(" ").toLowerCase(), rows: null });
    this.#entries.splice(MAX_KEPT);
  }

  draw() {
    const wanted = byId("filter").value.toLowerCase().split(/\s+/);
    const entries = this.#frozen ?? this.#entries;
    const shown = entries.filter((entry) => wanted.every((word) => entry.words.includes(word))).slice(0, MAX_SHOWN);
    const rows = shown.flatMap((entry) => (entry.rows ??= [this.#row(entry)]));
    // Rows that stay are not moved, which would take the focus from them.
    const body = byId("requests"), staying = new Set(rows);
    for (const row of [...body.children]) if (!staying.has(row)) row.remove();
    rows.forEach((row, n) => body.children[n] === row || body.insertBefore(row, body.children[n] ?? null));
    byId("none").hidden = rows.length > 0;
    byId("none").textContent = entries.length ? "No recent request matches." : "No requests yet. Each appears here as it ends.";
  }

  #pause(paused) {
    this.#frozen = paused ? [...this.#entries] : null;
    byId("pause").setAttribute("aria-pressed", paused);
    byId("pause").textContent = paused ? "Resume" : "Pause";
    this.draw();
  }

  #row(entry) {
    const row = requestRow(entry.request);
    row.onclick = () => {
      const opening = entry.rows.length === 1;
      entry.rows = opening ? [row, detailsRow(entry.request)] : [row];
      row.querySelector("button").setAttribute("aria-expanded", opening);
      // An open row must not scroll away while it is read.
      this.#pause((this.#frozen ?? this.#entries).some((other) => other.rows?.length > 1));
    };
    return row;
  }
}

const routeOf = (sent) => (sent.provider ? `${sent.provider}/${sent.model ?? ""}` : sent.requested_model ?? NOTHING);
const lossesOf = (request) => [
  ...request.losses,
  ...(request.dropped_reasoning ? [`reasoning state (${count(request.dropped_reasoning)})`] : []),
];

function requestRow(request) {
  const number = (text) => html("td", { class: "number" }, text);
  const name = (text) => html("td", { class: "clip", title: text }, text);
  const losses = lossesOf(request).length;
  const cost = `${request.cost_estimated && request.cost ? "~" : ""}${dollars(request.cost)}`;
  return html("tr", { class: "request" },
    html("td", {}, html("button", { "aria-expanded": false }, clock(request.end))),
    html("td", {}, pill(hasFailed(request) ? "bad" : request.error_type ? "faint" : "good", request.status_code)),
    name(request.client_key ?? request.client),
    name(routeOf(request)),
    html("td", { class: "clip" },
      request.error_type && pill(hasFailed(request) ? "bad" : "faint", request.error_type.replace("_", " ")),
      request.attempts.length > 1 && pill("warn", plural(request.attempts.length, "attempt")),
      losses > 0 && pill("first", losses === 1 ? "1 loss" : `${losses} losses`),
    ),
    number(duration(request.ttft_ms)),
    number(duration(request.duration_ms)),
    number(count(request.usage?.input)),
    number(count(request.usage?.output)),
    number(request.cost == null ? faint(cost) : cost),
  );
}

function detailsRow(request) {
  const part = (title, items, none) => html("section", {}, html("h3", {}, title), items.length ? html("ul", {}, items) : faint(none));
  const facts = [
    ["Asked for", request.requested_model],
    ["Path", `${request.path}${request.stream ? ", streamed" : ""}`],
    ["Error", request.error_msg],
    ["Finish", [request.finish_reason, request.tool_names.join(", ")].filter(Boolean).join(": ")],
    ["Queued", request.queue_wait_ms >= 1 && duration(request.queue_wait_ms)],
    ["From cache", request.usage?.cache_read && plural(request.usage.cache_read, "token")],
    ["Speed", request.gen_tps && `${count(Math.round(request.gen_tps))} tokens a second`],
    ["Id", request.id],
  ].filter(([, value]) => value);
  return html("tr", { class: "details" }, html("td", { colspan: 10 }, html("div", {},
    part("Attempts", request.attempts.map((attempt) => attemptItem(attempt, request)), "Nothing was sent to a provider."),
    part("Lost in translation", lossesOf(request).map((loss) => html("li", {}, html("code", {}, loss))), "Nothing."),
    html("dl", {}, facts.flatMap(([name, value]) => [html("dt", { class: "faint" }, name), html("dd", {}, value)])),
  )));
}

function attemptItem(attempt, request) {
  const share = (ms) => Math.min(Math.max((100 * ms) / request.duration_ms, 0), 100);
  const offset = share(request.duration_ms - (request.end - attempt.start) * 1000);
  const bar = html("i", { class: attemptTone(attempt) });
  bar.style.marginLeft = `${offset}%`;
  bar.style.width = `${Math.min(share(attempt.duration_ms), 100 - offset)}%`;
  const way = attempt.translated ? [request.client_wire, attempt.wire].filter(Boolean).join(" → ") : "passed through";
  return html("li", { class: "attempt" },
    html("div", {},
      html("span", {}, `${routeOf(attempt)} `, faint(way)),
      faint([attempt.status_code, duration(attempt.duration_ms), dollars(attempt.cost)].filter(Boolean).join(" · ")),
    ),
    html("div", { class: "track" }, bar),
    attempt.error_msg && html("p", { class: attemptTone(attempt) }, attempt.error_msg),
  );
}
