// The home page: key management and the spend chart's tooltips.

import "./keys.js";
import "./named-keys.js";
import { getById } from "./page.js";

function bindChartTooltips(chart) {
  const bars = [...chart.querySelectorAll("g")];
  const tooltips = [...chart.querySelectorAll(".tooltip")];
  let activeIndex = -1;

  function selectBar(index) {
    activeIndex = index;
    bars.forEach((bar, otherIndex) => bar.classList.toggle("active", otherIndex === index));
    tooltips.forEach((tooltip, otherIndex) => (tooltip.hidden = otherIndex !== index));
    if (index < 0) return;
    const { style, offsetWidth } = tooltips[index];
    const getColumnOffset = (column) => `${(100 * column) / bars.length}%`;
    const left = index < bars.length / 2 ? `${getColumnOffset(index + 1)} + 8px` : `${getColumnOffset(index)} - ${offsetWidth + 8}px`;
    style.left = `clamp(0px, ${left}, 100% - ${offsetWidth}px)`;
  }

  bars.forEach((bar, index) => bar.addEventListener("pointerover", () => selectBar(index)));
  chart.addEventListener("mouseleave", () => selectBar(-1));
  chart.addEventListener("blur", () => selectBar(-1));
  chart.addEventListener("focus", () => activeIndex < 0 && selectBar(bars.length - 1));
  chart.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) selectBar((activeIndex + step + bars.length) % bars.length);
    if (key === "Escape") selectBar(-1);
  });
}

if (getById("chart")) bindChartTooltips(getById("chart"));
