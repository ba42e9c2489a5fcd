// The view lives in the URL's fragment, so that a link shares it and Back undoes a step.
import { readFragment } from "../graphiql/token.js";
import { useEffect, useState } from "./preact.js";

const read = () => Object.fromEntries(readFragment());

export const linkTo = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
export const go = (view) => (location.hash = linkTo(view));
export const executionLink = (ns, { workflowId, id }) => linkTo({ page: "execution", ns, workflow: workflowId, id });

export function useView() {
  const [view, setView] = useState(read);
  useEffect(() => {
    const update = () => setView(read());
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return view;
}
