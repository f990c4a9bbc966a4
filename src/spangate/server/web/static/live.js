// While the body has data-refresh, fetch this page again and renew the elements marked data-live.
const FOCUSABLE = "a, button, summary, input, [tabindex]";
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

// Text that a person is writing into a form is never replaced.
const isBeingWritten = (part) =>
  [...part.querySelectorAll("form[method=post] :is(input, textarea)")].some((each) => each.value !== each.defaultValue);

const target = () => document.getElementById(location.hash.slice(1));

function renew(part, html) {
  if (served.get(part.id) === html || isBeingWritten(part)) return;
  served.set(part.id, html);
  const all = (selector) => [...part.querySelectorAll(selector)];
  const focused = all(FOCUSABLE).indexOf(document.activeElement);
  // A fold is known by its place under the nearest id, since new ones may appear above it.
  const folds = () => {
    const counts = new Map();
    return all("details").map((each) => {
      const { id } = each.closest("[id]");
      counts.set(id, (counts.get(id) ?? 0) + 1);
      return [`${counts.get(id)} ${id}`, each];
    });
  };
  const open = new Map(folds().map(([key, each]) => [key, each.open]));
  const scrolled = all(".scroll").map((each) => each.scrollLeft);
  part.innerHTML = html;
  folds().forEach(([key, each]) => (each.open = open.get(key) ?? each.open));
  all(".scroll").forEach((each, n) => (each.scrollLeft = scrolled[n] ?? 0));
  all(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

async function poll() {
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const parts = [...page.querySelectorAll("[data-live]")];
    if (response.status >= 500) throw new Error(response.statusText);
    if (parts.map((part) => part.id).join() !== [...served.keys()].join()) {
      if (isBeingWritten(document)) throw new Error("reloading would lose what was typed");
      history.scrollRestoration = "manual";
      return location.reload();
    }
    const before = target()?.getBoundingClientRect();
    parts.forEach((part) => renew(document.getElementById(part.id), part.innerHTML));
    // What the address points to stays where it is on the screen, whatever has appeared above it.
    if (!before) target()?.scrollIntoView();
    else if (target() && before.bottom > 0 && before.top < innerHeight) scrollBy(0, target().getBoundingClientRect().top - before.top);
    document.title = page.title;
    document.body.dataset.refresh = page.body.dataset.refresh ?? "";
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  schedule();
}

function schedule() {
  const seconds = Number(document.body.dataset.refresh);
  const later = () => document.addEventListener("visibilitychange", poll, { once: true });
  if (seconds) setTimeout(() => (document.hidden ? later() : poll()), seconds * 1000);
}

// After a reload of this script's own, a browser does not go to the address's target by itself.
if (history.scrollRestoration === "manual") target()?.scrollIntoView();
schedule();
