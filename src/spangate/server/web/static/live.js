// While the body has data-refresh, fetch this page again and renew the elements marked data-live.
const FOCUSABLE = "a, button, summary, input, [tabindex]";
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

// Text that a person is writing into a form is never replaced.
const isBeingWritten = (part) =>
  [...part.querySelectorAll("form[method=post] :is(input, textarea)")].some((each) => each.value !== each.defaultValue);

function renew(part, html) {
  if (served.get(part.id) === html || isBeingWritten(part)) return;
  served.set(part.id, html);
  const all = (selector) => [...part.querySelectorAll(selector)];
  const focused = all(FOCUSABLE).indexOf(document.activeElement);
  const open = all("details").map((each) => each.open);
  const scrolled = all(".scroll").map((each) => each.scrollLeft);
  part.innerHTML = html;
  all("details").forEach((each, n) => (each.open = open[n] ?? each.open));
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
    const target = () => document.getElementById(location.hash.slice(1));
    const awaited = !target();
    parts.forEach((part) => renew(document.getElementById(part.id), part.innerHTML));
    if (awaited) target()?.scrollIntoView();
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

schedule();
