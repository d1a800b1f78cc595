// A list of numbers from a hex file. A list of one gives that number at every index, and an
// empty list gives DEFAULT.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_rom #(
    parameter FILE = "", COUNT = 0, BITS = 1, SIGNED = 0, DEFAULT = 0,
    parameter LANES = 1, HIGH_FIRST = 0
) (
    input  logic [31:0]          index,
    output logic signed [BITS:0] value
);
  if (COUNT == 0) begin : empty
    assign value = DEFAULT;
  end else begin : listed
    logic [LANES*BITS-1:0] words[0:(COUNT-1)/LANES];
`ifdef SYNTHESIS
    initial if (FILE != "") $readmemh(FILE, words);
`else
    initial $readmemh(refmodel_pkg::in_set(FILE), words);
`endif

    wire [31:0] slot = COUNT == 1 ? 0 : index;
    wire [31:0] lane = HIGH_FIRST ? LANES - 1 - slot % LANES : slot % LANES;
    wire [BITS-1:0] stored = words[slot/LANES] >> lane * BITS;
    assign value = {SIGNED && stored[BITS-1], stored};
  end
endmodule
/* verilator lint_on WIDTH */
