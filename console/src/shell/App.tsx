// Finds out who is logged in, and shows the login or the console.
import { useQuery } from "@tanstack/preact-query";
import { ApiError, answer, api, login } from "../api/client";
import { cache } from "../api/queries";
import { useStore } from "../lib/store";
import { Loaded } from "../ui/states";
import { forgetActions } from "./actions";
import { Login } from "./Login";
import { Shell } from "./Shell";
import "./shell.css";

// The next user may be allowed to see less.
login.subscribe(() => {
  cache.clear();
  forgetActions();
});

async function findSession() {
  try {
    login.set(await answer(api.GET("/api/v1/session")));
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 401)) throw error;
    login.set("none");
  }
  return null;
}

function Connecting() {
  const query = useQuery({ queryKey: ["session"], queryFn: findSession, refetchInterval: 2000 });
  return (
    <main class="entrance">
      <Loaded query={query} what="Weir">
        {() => null}
      </Loaded>
    </main>
  );
}

export function App() {
  const session = useStore(login);
  if (session === undefined) return <Connecting />;
  return typeof session === "object" ? (
    <Shell session={session} />
  ) : (
    <Login hasExpired={session === "expired"} />
  );
}
