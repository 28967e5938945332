// Polls the scheduler for its jobs. Whatever it sends is shown through textContent alone.

const STATES = ["waiting", "running", "done", "failed"]; // as ChunkState in execution/progress.py
const MAP_PIXELS = 1200;
const cards = new Map(); // by run: {section, columns, rows}

async function get(path) {
  const reply = await fetch(`tilepipe/${path}`);
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

const stamp = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.floor(100 * share)}%`;
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b));

function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const whole = Math.round(seconds), minutes = Math.floor(whole / 60);
  if (minutes < 60) return `${minutes} min ${whole % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function fill(parent, texts) {
  for (const [selector, text] of Object.entries(texts)) {
    const element = parent.querySelector(selector);
    if (element.textContent !== text) element.textContent = text;
    if (element.classList.contains("badge")) element.dataset.is = text;
  }
}

function drawMap({ section, columns, rows }, states) {
  const canvas = section.querySelector("canvas"), style = getComputedStyle(canvas);
  const across = greatest(columns) + 1, down = greatest(rows) + 1;
  const fit = MAP_PIXELS / Math.max(across, down), step = Math.floor(fit) || fit;
  const side = step < 8 ? Math.max(step, 3) : step - Math.min(Math.ceil(step / 16), 4);
  canvas.width = (across - 1) * step + side;
  canvas.height = (down - 1) * step + side;
  const pen = canvas.getContext("2d");
  // Where chunks are smaller than their marks, those that need attention end up on top.
  for (const name of ["waiting", "done", "running", "failed"]) {
    const digit = String(STATES.indexOf(name));
    pen.fillStyle = style.getPropertyValue(`--${name}`);
    for (let i = states.indexOf(digit); i >= 0; i = states.indexOf(digit, i + 1)) {
      pen.fillRect(columns[i] * step, rows[i] * step, side, side);
    }
  }
}

function deviceRow(device) {
  const row = stamp("device");
  fill(row, {
    ".name": device.name,
    ".place": `${device.identity} on ${device.machine}`,
    ".state": device.state,
    ".reason": device.reason,
    ".chunks": count(device.chunks),
    ".busy": percent(device.busy_share),
    ".wait": duration(device.lock_wait_seconds),
  });
  row.querySelector("progress").value = device.busy_share;
  return row;
}

function show(card, job) {
  const rate = job.pixels_per_second / 1e6;
  fill(card.section, {
    ".title": job.title,
    ".phase": job.phase,
    ".share": percent(job.chunks.done / job.states.length),
    ".rate": `${rate.toLocaleString("en", { maximumSignificantDigits: 3 })} Mpx/s`,
    ".left": job.seconds_left === null ? "–" : duration(job.seconds_left),
    ".elapsed": duration(job.seconds),
    ".failures": count(job.failures),
    ...Object.fromEntries(STATES.map((name) => [`.${name} b`, count(job.chunks[name])])),
  });
  card.section.querySelector("tbody").replaceChildren(...job.devices.map(deviceRow));
  drawMap(card, job.states);
}

async function refresh() {
  const { jobs } = await get("jobs");
  for (const job of jobs.toReversed()) {
    if (!cards.has(job.run)) {
      cards.set(job.run, { ...(await get(`jobs/${job.run}`)), section: stamp("job") });
      document.querySelector("main").prepend(cards.get(job.run).section);
    }
    const card = cards.get(job.run), version = `${job.phase} ${job.seconds}`;
    if (card.version !== version) show(card, job);
    card.version = version;
  }
  for (const [run, card] of cards) {
    if (jobs.some((job) => job.run === run)) continue;
    card.section.remove();
    cards.delete(run);
  }
  return jobs.length ? "" : "No job has run on this scheduler yet.";
}

for (;;) {
  document.getElementById("notice").textContent = await refresh().catch((error) => {
    console.error(error);
    return "The scheduler does not answer: a local one ends with its job. This is the last it said.";
  });
  await new Promise((resume) => setTimeout(resume, 500));
}
