-- From one element a beat, in channel, height, width order, to words in any layout.
library ieee;
use ieee.std_logic_1164.all;
use ieee.numeric_std.all;
use work.refmodel_pkg.all;
use work.example_orders.all;

entity example_pack is
  generic (CHANNELS, HEIGHT, WIDTH, BITS, SLOTS, LANES : positive;
           LAYOUT : order_t; HIGH_FIRST : boolean;
           FILL : integer);  -- what an empty slot holds
  port (
    clk, rst  : in  std_logic;
    in_valid  : in  std_logic;
    in_ready  : out std_logic;
    in_data   : in  std_logic_vector(BITS - 1 downto 0);
    out_valid : out std_logic;
    out_ready : in  std_logic;
    out_data  : out std_logic_vector(LANES * BITS - 1 downto 0)
  );
end entity;

architecture rtl of example_pack is
  constant FILLER : std_logic_vector(63 downto 0) := std_logic_vector(to_signed(FILL, 64));
  type frame_t is array (0 to CHANNELS * HEIGHT * WIDTH - 1) of std_logic_vector(in_data'range);
  signal store, compute : std_logic;
  signal address, word  : natural;
begin
  scan : entity work.example_scan
    generic map (frame_t'length, 1, 1, (SLOTS - 1) / LANES + 1)
    port map (clk, rst, in_valid, in_ready, out_valid, out_ready,
              store, address, compute, open, open, word);

  process (clk)
    variable frame                           : frame_t;
    variable slot, low, channel, row, column : natural;
  begin
    if rising_edge(clk) then
      if store then
        frame(address) := in_data;
      elsif compute then
        for lane in 0 to LANES - 1 loop
          slot := word * LANES + lane;
          low := first_bit(lane, BITS, LANES, HIGH_FIRST);
          channel := index_at(LAYOUT, slot, 0);
          row := index_at(LAYOUT, slot, 1);
          column := index_at(LAYOUT, slot, 2);
          if slot >= SLOTS or channel >= CHANNELS or row >= HEIGHT or column >= WIDTH then
            out_data(low + BITS - 1 downto low) <= FILLER(BITS - 1 downto 0);
          else
            out_data(low + BITS - 1 downto low) <= frame((channel * HEIGHT + row) * WIDTH + column);
          end if;
        end loop;
      end if;
    end if;
  end process;
end architecture;
