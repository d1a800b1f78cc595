-- Lists of numbers from hex files.
library ieee;
use ieee.std_logic_1164.all;
use std.textio.all;
use work.example_orders.all;

package example_rom is
  type rom_t is array (natural range <>) of std_logic_vector;

  -- A file's slots. An empty list becomes one zero.
  impure function load(name : string; count, bits, lanes : natural; high_first : boolean)
    return rom_t;

  -- A list of one gives that entry at every index.
  function entry(rom : rom_t; index : natural) return std_logic_vector;
end package;

package body example_rom is
  impure function load(name : string; count, bits, lanes : natural; high_first : boolean)
    return rom_t is
    impure function read_file return rom_t is
      file source        : text open read_mode is work.refmodel_pkg.in_set(name);
      variable text_line : line;
      variable word      : std_logic_vector(lanes * bits - 1 downto 0);
      variable low       : natural;
      variable rom       : rom_t(0 to count - 1)(bits - 1 downto 0);
    begin
      for slot in rom'range loop
        if slot mod lanes = 0 then
          readline(source, text_line);
          hread(text_line, word);
        end if;
        low := first_bit(slot, bits, lanes, high_first);
        rom(slot) := word(low + bits - 1 downto low);
      end loop;
      return rom;
    end function;
    constant empty : rom_t(0 to 0)(bits - 1 downto 0) := (others => (others => '0'));
  begin
    if count = 0 then
      return empty;
    end if;
    return read_file;
  end function;

  function entry(rom : rom_t; index : natural) return std_logic_vector is
  begin
    return rom(minimum(index, rom'high));
  end function;
end package body;
