// The machine's page, and a page for each container and application.

import { bar, bytes, chart, clock, figures, flagged, html, link, nothing, section, table, update, verbatim, withLinks } from "./parts.js";

const MB = 1024 * 1024;
const REFRESH_MS = 3000;
const PATIENCE_MS = 5000;
const KILLS = [-101, -102, -103, -104, -109, -110];

async function get(path) {
  const reply = await fetch(path);
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

const moments = (list, ifEmpty) =>
  table(list, [
    ["Time", (it) => clock(it.at_ms)],
    ["Event", (it) => flagged(it.is_warning, withLinks(it.text)), "prose"],
  ], ifEmpty);

function state(container) {
  const status = container.exit_status;
  if (status === null) return container.phase;
  const cause = container.cause?.replaceAll("_", " ");
  const isBad = status > 0 || status === -1000 || KILLS.includes(status) || (cause && cause !== "node shutdown");
  const words = cause ?? (status === 0 ? "succeeded" : isBad ? "failed" : "stopped");
  return flagged(isBad, `${words} (${status})`);
}

const killTimes = (containers) => containers.filter((it) => KILLS.includes(it.exit_status)).map((it) => it.finished_ms);

function applicationTable(applications, nodes) {
  const stored = nodes.flatMap((node) => node.shuffle?.applications ?? []);
  const shuffled = (it) => stored.filter(({ id }) => id === it.id).reduce((sum, { bytes }) => sum + bytes, it.shuffle_bytes);
  const outcome = (it) => it.failure ?? (it.running > 0 ? "running" : (it.verdict ?? "ended here"));
  return table(applications, [
    ["Application", (it) => link(`/applications/${it.id}`, it.id)],
    ["Name", (it) => it.name ?? "–", "prose"],
    ["User", (it) => it.user],
    ["State", (it) => flagged(it.failure || it.troubled > 0, outcome(it) + (it.troubled > 0 ? `, ${it.troubled} killed or failed` : ""))],
    ["Used", (it) => bytes(it.used_bytes), "number"],
    ["Granted", (it) => bytes(it.granted_bytes), "number"],
    ["Shuffle", (it) => bytes(shuffled(it)), "number"],
  ], "None has run here yet.");
}

function condition({ nodes, master }) {
  const group = master?.group;
  const faults = [...nodes.flatMap((node) => node.faults), ...(group?.problem ? [group.problem] : [])];
  const warnings = new Set([...faults, ...nodes.flatMap((node) => node.warnings), ...(group?.absences ?? [])]);
  const subject = nodes.length > 0 ? "This node" : "This master";
  const verdict = faults.length > 0 ? "is not well" : warnings.size > 0 ? "works, with warnings" : "is well";
  return html("section", { "data-key": "condition" },
    html("h1", { class: faults.length > 0 ? "bad" : "" }, `${subject} ${verdict}`),
    [...warnings].map((warning) => html("p", { class: "bad" }, withLinks(warning))));
}

const containerTable = (containers, ifEmpty) =>
  table(containers, [
    ["Container", (it) => link(`/containers/${it.id}`, it.id)],
    ["User", (it) => it.user],
    ["Kind", (it) => it.program.replaceAll("_", " ")],
    ["State", state],
    ["Used", (it) => (it.phase === "running" ? bytes(it.memory_bytes) : "–"), "number"],
    ["Live / heap", (it) => (it.heap ? `${bytes(it.heap.live_bytes)} / ${bytes(it.heap.capacity_bytes)}` : "–"), "number"],
    ["Peak", (it) => bytes(it.peak_memory_bytes), "number"],
    ["Granted", (it) => bytes(it.memory_mb * MB), "number"],
    ["Peak of grant", (it) => bar(it.peak_memory_bytes, it.memory_mb * MB)],
    ["Cores", (it) => (it.phase === "running" ? `${it.cpu_cores.toFixed(2)} / ${it.vcores}` : "–"), "number"],
  ], ifEmpty);

// Apart, so that a kill is not buried beneath hundreds that run.
function containerSections(containers) {
  const live = containers.filter((it) => it.exit_status === null);
  const ended = containers.filter((it) => it.exit_status !== null).sort((a, b) => b.finished_ms - a.finished_ms);
  return [
    section("Containers", containerTable(live, ended.length > 0 ? "None is running." : "No container has run here yet.")),
    ended.length > 0 && section("Ended, latest first", containerTable(ended)),
  ];
}

function diskTable(nodes) {
  const labelled = (use, disks) => (disks ?? []).map((disk) => ({ use, ...disk }));
  const disks = nodes.flatMap((node) => [
    ...labelled("containers", node.containers?.local_dirs),
    ...labelled("logs", node.containers?.log_dirs),
    ...labelled("shuffle", node.shuffle?.disks),
  ]);
  return table(disks, [
    ["Folder", (it) => it.path, "prose"],
    ["For", (it) => it.use],
    ["Condition", (it) => flagged(it.condition !== "healthy", it.condition)],
    ...(disks.some((it) => it.use === "shuffle") ? [BUSY, ...TIMINGS] : []),
    ["Free", (it) => bytes(it.free_bytes), "number"],
    ["Filled", (it) => bar(it.total_bytes - it.free_bytes, it.total_bytes)],
  ], "No disks.");
}

const milliseconds = (nanos) => (nanos > 0 ? `${(nanos / 1e6).toFixed(2)} ms` : "–");
const BUSY = ["Busy", (it) => (it.use === "shuffle" ? `${Math.round(it.busy_share * 100)}%` : "–"), "number"];
const TIMINGS = [
  ["Flush", (it) => milliseconds(it.flush_nanos), "number"],
  ["Fetch", (it) => milliseconds(it.fetch_nanos), "number"],
];

const shuffleTable = (nodes) =>
  table(nodes.flatMap((node) => node.shuffle?.applications ?? []), [
    ["Application", (it) => withLinks(it.id), "prose"],
    ["Shuffles", (it) => it.shuffles, "number"],
    ["Stored", (it) => bytes(it.bytes), "number"],
  ], "No shuffle is stored here.");

function workerTable(master) {
  const disks = master.workers.flatMap((worker) => worker.disks.map((disk) => ({ worker, ...disk })));
  const busiest = disks.reduce((most, disk) => Math.max(most, disk.active_slots), 0);
  return table(disks, [
    ["Worker", (it) => it.worker.address],
    ["Rack", (it) => it.worker.rack],
    ["Disk", (it) => it.mount_point, "prose"],
    ["State", (it) => flagged(it.worker.excluded || !it.healthy, it.worker.excluded ?? (it.healthy ? "in use" : "out of use"))],
    ["Usable", (it) => bytes(it.usable_bytes), "number"],
    ...TIMINGS,
    ["Slots", (it) => it.active_slots, "number"],
    ["Balance", (it) => bar(it.active_slots * 0.9, busiest)],
  ], "No worker has registered.");
}

async function machine() {
  const [status, { load, applications, containers, decisions }] = await Promise.all([get("/api/status"), get("/api/overview")]);
  const { nodes, master } = status;
  const now = load.at(-1) ?? { granted_bytes: 0, used_bytes: 0 };
  const [runsContainers, servesShuffle] = ["containers", "shuffle"].map((role) => nodes.some((node) => node[role]));
  update(document.querySelector("#where"), [new Text(nodes.map((node) => node.id).join(", ") || "shuffle master")]);
  return [
    condition(status),
    figures([
      runsContainers && [
        ["advertised", bytes(status.memory_mb * MB)], ["granted", bytes(now.granted_bytes)],
        ["really used", bytes(now.used_bytes)], ["vcores", status.vcores], ["containers", status.containers_running],
      ],
      servesShuffle && [["shuffle pushed", bytes(status.shuffle_pushed_bytes)], ["shuffle served", bytes(status.shuffle_served_bytes)]],
      nodes.length === 0 && [["workers", master.workers.length], ["applications", master.applications], ["shuffles", master.shuffles]],
    ].filter(Boolean).flat()),
    runsContainers && section("Memory", chart(load, [
      ["advertised", "offered", (point) => point.advertised_bytes],
      ["granted", "granted", (point) => point.granted_bytes],
      ["really used", "used", (point) => point.used_bytes],
    ], bytes, killTimes(containers))),
    runsContainers && section("Applications", applicationTable(applications, nodes)),
    ...(runsContainers ? containerSections(containers) : []),
    nodes.length > 0 && section("Disks", diskTable(nodes)),
    servesShuffle && section("Shuffles", shuffleTable(nodes)),
    master && section("Shuffle workers", workerTable(master)),
    section("Decisions", moments(decisions, "None yet.")),
  ];
}

// The sums over an application's containers, each of which counts with its latest sample.
function totals(containers) {
  const changes = containers.flatMap((it) => {
    const granted = it.resource.memory_mb * MB;
    const steps = it.samples.map((sample, index) => [sample.at_ms, index ? 0 : granted, sample.memory_bytes - (it.samples[index - 1]?.memory_bytes ?? 0)]);
    return it.finished_ms && steps.length > 0 ? [...steps, [it.finished_ms, -granted, -it.samples.at(-1).memory_bytes]] : steps;
  });
  const [sum, points] = [{ granted: 0, used: 0 }, new Map()];
  for (const [at_ms, granted, used] of changes.sort((a, b) => a[0] - b[0])) {
    points.set(at_ms, { at_ms, granted: (sum.granted += granted), used: (sum.used += used) });
  }
  return [...points.values()];
}

function applicationSections(story) {
  const containers = Object.entries(story.containers).map(([id, it]) => ({ id, ...it }));
  return [
    section("Memory", chart(totals(containers), [
      ["granted", "granted", (point) => point.granted],
      ["really used", "used", (point) => point.used],
    ], bytes, killTimes(containers))),
    section("Containers", table(containers, [
      ["Container", (it) => link(`/containers/${it.id}`, it.id)],
      ["Kind", (it) => it.workload.program.replaceAll("_", " ")],
      ["State", (it) => state({ phase: "running", ...it })],
      ["Peak", (it) => bytes(it.peak_memory_bytes), "number"],
      ["Granted", (it) => bytes(it.resource.memory_mb * MB), "number"],
    ], "None has run here.")),
  ];
}

async function explained(id) {
  const { explanation, story, logs, has_log_pages, tracking_url } = await get(`/api/explanations/${id}`);
  const container = story.containers[id];
  const [lead, ...details] = explanation.split("\n\n");
  const application = id.replace(/^container_(?:e\d+_)?(\d+_\d+)_.*/, "application_$1");
  const kills = container ? killTimes([container]) : [];
  // A kill comes between two samples, and the peak is the last that is known.
  const memory = container?.samples.concat(kills.map((at_ms) => ({ at_ms, memory_bytes: container.peak_memory_bytes })));
  const logName = (log) => (has_log_pages ? link(`/node/containerlogs/${id}/${encodeURIComponent(container.user)}/${encodeURIComponent(log.name)}`, log.name) : log.name);
  update(document.querySelector("#where"), [new Text(id)]);
  return [
    html("section", { "data-key": "lead" },
      html("h1", {}, story.name ?? application),
      html("pre", {}, withLinks(lead)),
      html("nav", {}, container ? link(`/applications/${application}`, "Its application") : null,
        tracking_url ? link(tracking_url, "The application's own page") : null)),
    ...(id === application ? applicationSections(story) : []),
    container && section("Memory", chart(memory, [
      ["granted", "granted", () => container.resource.memory_mb * MB],
      ["really used", "used", (sample) => sample.memory_bytes],
    ], bytes, kills)),
    details.length > 0 && section("What happened", html("pre", {}, withLinks(details.join("\n\n")))),
    container?.samples.some((sample) => sample.heap) && section("JVM", chart(container.samples.filter((sample) => sample.heap), [
      ["heap", "granted", (sample) => sample.heap.capacity_bytes],
      ["outlived a collection", "used", (sample) => sample.heap.live_bytes],
    ], bytes)),
    container && section("CPU", chart(container.samples, [
      ["vcores", "granted", () => container.resource.vcores],
      ["cores used", "used", (sample) => sample.cpu_cores],
    ], (cores) => cores.toFixed(1))),
    container && logs.length === 0 && section("Logs", nothing("None to show here.")),
    ...logs.map((log) => section([logName(log), `, ${bytes(log.bytes)}`], verbatim(log.tail))),
  ];
}

let drawnMs = null;

function markStale(why) {
  document.body.classList.toggle("stale", why !== null && drawnMs !== null);
  const age = drawnMs === null ? "" : `These figures are from ${clock(drawnMs)}. `;
  update(document.querySelector("#trouble"), why === null ? [] : [new Text(age + why)]);
}

async function refresh() {
  const id = location.pathname.split("/")[2];
  if (drawnMs === null || !document.hidden) {
    const late = setTimeout(() => markStale("The daemon does not answer."), PATIENCE_MS);
    try {
      update(document.querySelector("main"), (await (id ? explained(id) : machine())).filter(Boolean));
      drawnMs = Date.now();
      markStale(null);
    } catch (error) {
      markStale(error instanceof TypeError ? "The daemon cannot be reached." : error.message);
    }
    clearTimeout(late);
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
