// A plotly chart. The selected view, the zoom and the hidden traces persist across refreshes.
"use strict";

const AXIS_DEFAULTS = {
  automargin: true,
  exponentformat: "none",
  separatethousands: true,
  minorloglabels: "complete",
};

function buildLayout(view, width, height) {
  const axes = Object.entries(view.layout)
    .filter(([name]) => /^[xy]axis/.test(name))
    .map(([name, axis]) => [name, { ...AXIS_DEFAULTS, ...axis }]);
  return {
    ...view.layout,
    ...Object.fromEntries(axes),
    width,
    height,
    // On a touch screen, a swipe must scroll the page instead of zooming.
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom",
    font: { family: "system-ui, sans-serif", size: 11 },
    hoverlabel: { bgcolor: "#fff", font: { color: "#1c2128" }, namelength: -1 },
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", bgcolor: "transparent" },
    margin: { l: 10, r: 16, t: 10, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    uirevision: `view ${view.name}`,
  };
}

// plotly matches traces across updates by `uid`, which must be valid in a CSS class name.
function addTraceUids(traces) {
  return traces.map((trace) => ({
    ...trace,
    uid: `${trace.name}${trace.yaxis ?? ""}`.replace(/\W/g, ""),
  }));
}

function Plot({ view, height }) {
  const containerRef = useRef();
  const renderedJsonRef = useRef();
  const [isVisible, setIsVisible] = useState(false);
  const renderPlot = () => {
    const figureJson = JSON.stringify({
      data: addTraceUids(view.traces),
      layout: buildLayout(view, containerRef.current.clientWidth, height),
      config: { displayModeBar: false },
    });
    if (figureJson === renderedJsonRef.current) return;
    // plotly mutates its argument, so it gets a copy.
    Plotly.react(containerRef.current, JSON.parse(figureJson));
    renderedJsonRef.current = figureJson;
  };

  useEffect(() => {
    const container = containerRef.current;
    const updateVisibility = (entries) => setIsVisible(entries.at(-1).isIntersecting);
    const observer = new IntersectionObserver(updateVisibility, { rootMargin: "300px" });
    observer.observe(container);
    return () => {
      observer.disconnect();
      Plotly.purge(container);
    };
  }, []);
  // Only charts near the viewport are rendered, which keeps a refresh fast.
  useEffect(() => {
    if (!isVisible) return;
    // A ResizeObserver also calls back once when it starts to observe.
    const observer = new ResizeObserver(() => {
      if (containerRef.current) renderPlot();
    });
    observer.observe(containerRef.current);
    return () => observer.disconnect();
  }, [view, height, isVisible]);
  useEventListener(window, "beforeprint", renderPlot);
  return html`<div class="plot" ref=${containerRef} style=${{ height }} />`;
}

function ChartCard({ title, views, height_pixels }) {
  // The order of `views` can change while a job runs, so the selection is stored by name.
  const [selectedName, setSelectedName] = useState();
  const view = views.find(({ name }) => name === selectedName) ?? views[0];
  useEffect(() => setSelectedName(view.name), [view.name]);

  const names = views.map(({ name }) => name).sort();
  const selectView = (event) => setSelectedName(event.target.value);
  return html`
    ${names.length > 1 && html`<select aria-label=${title} value=${view.name} onChange=${selectView}>
      ${names.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
    </select>`}
    <p>${view.caption}</p>
    <${Plot} view=${view} height=${height_pixels} />
  `;
}
