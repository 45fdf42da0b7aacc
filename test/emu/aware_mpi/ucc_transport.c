/* The mode `ucc` loads this, because a loaded transport is how a program can tell that UCC is in
 * use. Only the name of the file matters. */
extern const char emu_ucc_transport[];
const char emu_ucc_transport[] = "stand-in";
