import { submitting } from "../parts/parts.js";
import { html } from "../preact.js";
import * as session from "../session.js";
import { Brand } from "./header.js";

/** @param {{canSignIn: boolean, problem: string | null}} props */
export const SignIn = ({ canSignIn, problem }) => html`<main>
  <form class="card sign-in" onSubmit=${submitting((form) => session.useToken(form.elements.secret.value))}>
    <h1><${Brand} /></h1>
    ${problem && html`<p class="notice failure" role="alert">${problem}</p>`}
    ${canSignIn && html`<button type="button" class="primary" onClick=${() => session.signIn()}>Sign in with single sign-on</button>`}
    <p>
      ${canSignIn ? "Or paste" : "Paste"} a token. It is kept until its tabs close. To make one, run
      <code>runglass token --namespace NAME</code>
    </p>
    <input id="secret" type="password" aria-label="Token" placeholder="Token" autocomplete="off" required autofocus=${!canSignIn} />
    <button class=${canSignIn ? "" : "primary"}>Use token</button>
  </form>
</main>`;
