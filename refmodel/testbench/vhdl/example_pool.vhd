-- Pooling up to its maximum or sum; example_output divides an average by out_count.
-- Both streams are in channel, height, width order.
library ieee;
use ieee.std_logic_1164.all;
use ieee.fixed_pkg.all;
use work.refmodel_pkg.all;
use work.example_casts.all;
use work.example_orders.all;

entity example_pool is
  generic (
    IN_CHANNELS, IN_HEIGHT, IN_WIDTH : positive;
    IN_BITS : positive; IN_SIGNED : boolean; IN_FRACTION, IN_ZERO_POINT : integer;
    OUT_HEIGHT, OUT_WIDTH : positive;  -- ceil_mode shows only here: windows may overhang
    KERNEL_H, KERNEL_W, STRIDE_H, STRIDE_W : positive;
    PAD_TOP, PAD_LEFT, PAD_BOTTOM, PAD_RIGHT : natural;
    TAKE_MAX, AVERAGE, COUNT_PADDING : boolean := false;
    TAP_ORDER : order_t; TAP_SLOTS : positive;  -- the loops over channel (of one step), i, j
    TREE_SLOTS : positive := 1;  -- how many values an exact adder tree sums for one step
    ACC_BITS : positive; ACC_SIGNED : boolean; ACC_FRACTION : integer;
    ACC_ROUNDING : rounding_t; ACC_OVERFLOW : overflow_t;
    WIDE : positive  -- bits that an adder tree's sum never outgrows
  );
  port (
    clk, rst  : in  std_logic;
    in_valid  : in  std_logic;
    in_ready  : out std_logic;
    in_data   : in  std_logic_vector(IN_BITS - 1 downto 0);
    out_valid : out std_logic;
    out_ready : in  std_logic;
    out_data  : out sfixed(ACC_BITS - ACC_FRACTION downto -ACC_FRACTION) := (others => '0');
    out_depth : out natural;
    out_count : out positive
  );
end entity;

architecture rtl of example_pool is
  constant ACC_CAST : cast_t := (ACC_BITS, ACC_SIGNED, ACC_FRACTION, ACC_ROUNDING, ACC_OVERFLOW);

  subtype pixel_t is sfixed(IN_BITS - IN_FRACTION downto -IN_FRACTION);  -- less its zero point
  type frame_t is array (0 to IN_CHANNELS * IN_HEIGHT * IN_WIDTH - 1) of pixel_t;

  signal store, compute                : std_logic;
  signal address, depth, height, width : natural;
begin
  scan : entity work.example_scan
    generic map (frame_t'length, IN_CHANNELS, OUT_HEIGHT, OUT_WIDTH)
    port map (clk, rst, in_valid, in_ready, out_valid, out_ready,
              store, address, compute, depth, height, width);

  process (clk)
    variable frame       : frame_t;
    variable x           : pixel_t;
    variable acc         : sfixed(out_data'range);
    variable tree        : sfixed(WIDE - IN_FRACTION downto -IN_FRACTION);
    variable i, j, count : natural;
    variable row, column : integer;
  begin
    if rising_edge(clk) then
      if store then
        x := number(in_data, IN_SIGNED, IN_FRACTION);
        frame(address) := resized(x - number(IN_ZERO_POINT, IN_FRACTION), x'high, x'low);
      end if;
      if compute then
        acc := (others => '0');
        tree := (others => '0');
        count := 0;
        for t in 0 to TAP_SLOTS - 1 loop
          i := index_at(TAP_ORDER, t, 1);
          j := index_at(TAP_ORDER, t, 2);
          row := height * STRIDE_H + i - PAD_TOP;
          column := width * STRIDE_W + j - PAD_LEFT;
          if i >= KERNEL_H or j >= KERNEL_W then
            null;  -- an empty slot of a partial tile
          elsif row >= 0 and row < IN_HEIGHT and column >= 0 and column < IN_WIDTH then
            x := frame((depth * IN_HEIGHT + row) * IN_WIDTH + column);
            if not TAKE_MAX then
              tree := resized(tree + x, tree'high, tree'low);
            elsif count = 0 or x > acc then
              acc := resized(x, acc'high, acc'low);
            end if;
            count := count + 1;
          elsif AVERAGE and COUNT_PADDING
            and row < IN_HEIGHT + PAD_BOTTOM and column < IN_WIDTH + PAD_RIGHT then
            count := count + 1;
          end if;
          if not TAKE_MAX and (t + 1) mod TREE_SLOTS = 0 then
            acc := cast(acc + tree, ACC_CAST);
            tree := (others => '0');
          end if;
        end loop;
        out_data <= acc;
        out_depth <= depth;
        out_count <= count;
      end if;
    end if;
  end process;
end architecture;
