// How the console is built into dist/, and served while it is being worked on.
import { defineConfig, loadEnv } from "vite";

export default defineConfig(({ mode }) => {
  const weir = new URL(loadEnv(mode, ".", "WEIR_URL").WEIR_URL ?? "http://127.0.0.1:8470").origin;
  return {
    build: {
      target: ["chrome123", "firefox124", "safari17.5"],
      license: { fileName: "licenses.md" },
      modulePreload: { polyfill: false },
    },
    server: {
      host: "127.0.0.1",
      proxy: {
        "/api/": {
          target: weir,
          changeOrigin: true,
          // Weir refuses other origins. Only this server's own is translated, so that other sites stay refused.
          bypass({ headers }) {
            if (headers.origin === `http://${headers.host}`) headers.origin = weir;
          },
        },
      },
    },
  };
});
