// Helpers and components that all scripts share. Preact inserts strings as text nodes, never as HTML.
"use strict";

const { useEffect, useMemo, useRef, useState } = preactHooks;
const html = htm.bind(preact.h);
const COPIED_LABEL_DURATION_MS = 1500;

// Return the relative URL of the dashboard page for `query`, with the current access token.
function buildPageUrl(query) {
  const token = new URLSearchParams(location.search).get("token");
  return `?${new URLSearchParams({ token, ...query })}`;
}

function useEventListener(target, type, listener) {
  useEffect(() => {
    target.addEventListener(type, listener);
    return () => target.removeEventListener(type, listener);
  }, [listener]);
}

function DefinitionList({ definitions }) {
  return html`<dl>
    ${definitions.map(([label, text]) => html`<div><dt>${label}</dt><dd>${text}</dd></div>`)}
  </dl>`;
}

function Snippet({ caption, code }) {
  const codeRef = useRef();
  const [isCopied, setIsCopied] = useState(false);
  // navigator.clipboard is undefined when another host serves the dashboard over plain HTTP.
  const copyCode = () => {
    getSelection().selectAllChildren(codeRef.current);
    setIsCopied(document.execCommand("copy"));
    getSelection().removeAllRanges();
    setTimeout(() => setIsCopied(false), COPIED_LABEL_DURATION_MS);
  };
  return html`<div class="snippet">
    <p>${caption}</p>
    <button onClick=${copyCode}>${isCopied ? "Copied" : "Copy"}</button>
    <pre ref=${codeRef}>${code}</pre>
  </div>`;
}
