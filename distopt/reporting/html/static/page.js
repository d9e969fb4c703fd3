// The entry point. Renders a `Page` (see content.py) that is embedded in the file or polled from the dashboard.
"use strict";

const POLL_INTERVAL_MS = 2000;
const IDLE_POLL_INTERVAL_MS = 5000;
const REQUEST_TIMEOUT_MS = 15000;
const EXPIRED_TOKEN_MESSAGE =
  "This link has expired, as the dashboard was restarted. Open the new link that it printed.";
const NO_RESPONSE_MESSAGE = "The dashboard does not answer.";

function TextCard({ definitions, snippets }) {
  return html`
    ${definitions.length > 0 && html`<${DefinitionList} definitions=${definitions} />`}
    ${snippets.map(([caption, code]) => html`<${Snippet} caption=${caption} code=${code} />`)}
  `;
}

const CARD_COMPONENTS = { ChartCard, TableCard, TextCard };

// A card is not updated while it contains selected text.
function Card({ card }) {
  const elementRef = useRef();
  const displayedCardRef = useRef(card);
  const selection = getSelection();
  const hasSelection =
    elementRef.current && !selection.isCollapsed && selection.containsNode(elementRef.current, true);
  if (!hasSelection) displayedCardRef.current = card;
  const displayedCard = displayedCardRef.current;
  const { title, type, is_wide } = displayedCard;
  return html`<section ref=${elementRef} aria-label=${title} class="card ${type} ${is_wide ? "wide" : ""}">
    <h3>${title}</h3>
    <${CARD_COMPONENTS[type]} ...${displayedCard} />
    ${displayedCard !== card && html`<small>Paused while text is selected</small>`}
  </section>`;
}

function Alerts({ alerts }) {
  return html`<div role="alert">${alerts.map((text) => html`<p key=${text}>${text}</p>`)}</div>`;
}

function PageBody({ page }) {
  useEffect(() => {
    document.title = `${page.name} · distopt`;
  }, [page.name]);
  return html`
    <h1>${page.title}</h1>
    <p>${page.subtitle}</p>
    <div class="key-figures">
      ${page.key_figures.map(({ label, value, note }) =>
        html`<div><p>${label}</p><b><${CellContent} cell=${value} /></b><p>${note}</p></div>`)}
    </div>
    ${page.sections.map(({ title, cards }) => html`<div key=${title}>
      ${title && html`<h2>${title}</h2>`}
      <div class="cards">${cards.map((card) => html`<${Card} key=${card.title} card=${card} />`)}</div>
    </div>`)}
  `;
}

function StandaloneReport({ page }) {
  return html`
    <header><nav><b>distopt</b></nav><${Alerts} alerts=${page.alerts} /></header>
    <main><${PageBody} page=${page} /></main>
  `;
}

// Return { json } with the page's content, or { error } with a message for the user.
async function fetchContent() {
  try {
    const response = await fetch(`content${location.search}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    const body = await response.text();
    if (response.ok) return { json: body };
    if (response.status === 403) return { error: EXPIRED_TOKEN_MESSAGE };
    return { error: response.status === 503 ? body : NO_RESPONSE_MESSAGE };
  } catch {
    return { error: NO_RESPONSE_MESSAGE };
  }
}

// The layout must not change during a click or a drag. plotly adds .dragcover while it zooms.
async function waitForPointerRelease() {
  while (document.querySelector("main:active, .dragcover")) await new Promise(requestAnimationFrame);
}

// Return the latest `page`, the time `fetchedAt` of its response, and `error` if the last request failed.
function usePolledPage() {
  const [state, setState] = useState({});
  useEffect(async () => {
    let pageJson, page, fetchedAt;
    while (true) {
      const { json, error } = await fetchContent();
      if (json) {
        // Unchanged content keeps its object identity, so tables and charts are not recomputed.
        if (json !== pageJson) page = JSON.parse(json);
        pageJson = json;
        fetchedAt = new Date();
      }
      await waitForPointerRelease();
      setState({ page, fetchedAt, error });
      const delayMs = page?.is_live === false ? IDLE_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
  }, []);
  return state;
}

function StatusBar({ state, completed_fraction, text }) {
  return html`
    <span class="state"><${CellContent} cell=${state} /></span>
    ${completed_fraction !== null && html`<progress value=${completed_fraction} />`}
    ${text && html`<span role="status">${text}</span>`}
  `;
}

function Dashboard() {
  const { page, fetchedAt, error } = usePolledPage();
  const statusBar = page?.status_bar;
  const ageNote = fetchedAt ? ` What you see is from ${fetchedAt.toLocaleTimeString()}.` : "";
  return html`
    <header class="pinned">
      <nav>
        <b>distopt</b>
        <a href=${buildPageUrl({})}>All jobs</a>
        ${statusBar && html`<span class="name" title=${page.name}>${page.name}</span>`}
        ${error && html`<span class="state"><span class="error">not live</span></span>`}
        ${!error && statusBar && html`<${StatusBar} ...${statusBar} />`}
      </nav>
      <${Alerts} alerts=${error ? [error + ageNote] : (page?.alerts ?? [])} />
    </header>
    <main class=${error ? "stale" : ""}>${page ? html`<${PageBody} page=${page} />` : html`<p>Loading…</p>`}</main>
  `;
}

// Charts have a width in pixels, so the print layout must apply before their own "beforeprint"
// listeners render them. A print media query would apply too late.
addEventListener("beforeprint", () => document.body.classList.add("print"));
addEventListener("afterprint", () => document.body.classList.remove("print"));

const contentElement = document.getElementById("content");
preact.render(
  contentElement
    ? html`<${StandaloneReport} page=${JSON.parse(contentElement.textContent)} />`
    : html`<${Dashboard} />`,
  document.getElementById("page"),
);
