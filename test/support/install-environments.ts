// Installs Paddock's two Python environments before the tests need them, and prints the CPU engine's `bin` folder.

import { peerPython, peftVariables } from "../../scripts/peer/environment.ts";
import { cpuEngine, supervision } from "./peer.ts";

peftVariables(await peerPython(supervision));
process.stdout.write(`${await cpuEngine()}\n`);
