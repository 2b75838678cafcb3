// The login page.
import { useMutation } from "@tanstack/preact-query";
import { useLayoutEffect, useRef } from "preact/hooks";
import { ApiError, answer, api, asApiError, login } from "../api/client";
import { useTitle } from "../lib/route";
import { Callout, Failure, Spinner } from "../ui/states";

/** The fix that comes with a wrong password is for programs. */
const forPeople = (error: Error) =>
  asApiError(error).code === "password" ? new ApiError("The password is wrong") : error;

export function Login({ hasExpired }: { hasExpired: boolean }) {
  useTitle("Log in");
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.focus(), []);
  const attempt = useMutation({
    networkMode: "always",
    mutationFn: () => answer(api.POST("/api/v1/login", { body: { password: field.current?.value ?? "" } })),
    onSuccess: (session) => login.set(session),
    onError: () => field.current?.select(),
  });
  return (
    <main class="entrance">
      <form
        class="card stack"
        onSubmit={(event) => {
          event.preventDefault();
          if (!attempt.isPending) attempt.mutate();
        }}
      >
        <h1 class="brand">
          <img src="/icon.svg" alt="" />
          Log in to Weir
        </h1>
        {hasExpired && attempt.isIdle && (
          <Callout tone="warn" role="status">
            Your login has ended. Log in again to go on where you were.
          </Callout>
        )}
        <label class="labelled">
          Password
          <input ref={field} type="password" autoComplete="current-password" required />
        </label>
        {attempt.error && <Failure error={forPeople(attempt.error)} />}
        <button type="submit" class="primary">
          {attempt.isPending && <Spinner />}
          Log in
        </button>
        <p class="muted">
          The password is <code>WEIR_PASSWORD</code>, or else the content of <code>.weir/password</code> in
          the project's folder. <code>WEIR_READER_PASSWORD</code> gives a view that changes nothing.
        </p>
      </form>
    </main>
  );
}
