// Starts the console.
import "@fontsource-variable/inter/wght.css";
import { QueryClientProvider } from "@tanstack/preact-query";
import { render } from "preact";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/content.css";
import { cache } from "./api/queries";
import { App } from "./shell/App";

render(
  <QueryClientProvider client={cache}>
    <App />
  </QueryClientProvider>,
  document.getElementById("console") ?? document.body,
);
