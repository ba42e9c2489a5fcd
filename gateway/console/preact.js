// The libraries' own modules import each other by bare names, which would need an inline import map.
export const html = htm.bind(preact.h);
export const { render } = preact;
export const { useEffect, useLayoutEffect, useRef, useState } = preactHooks;
